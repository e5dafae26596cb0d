"""toolwire's structural tags beside xgrammar's built-in ones: building, compiling and masks."""

import argparse
import copy
import json
import random
import statistics
import time

import xgrammar
from transformers import AutoTokenizer

import toolwire
from benchmarks.measure import figure
from benchmarks.tokens import MARKER_TOKENS, PIECES_FROM

BUILT_IN = {
    "glm47": "glm_4_7",
    "qwen3_coder": "qwen_3_coder",
    "deepseek_v32": "deepseek_v3_2",
    "hermes": "qwen_3",
    "kimi_k2": "kimi",
}
WORDS = [
    "query", "path", "limit", "offset", "owner", "repo", "branch", "title", "body", "labels",
    "state", "sort", "order", "page", "size", "name", "kind", "status", "start", "end", "user",
    "team", "project", "content", "message", "target", "source", "mode", "tags",
]  # fmt: skip
PROSE = "I looked at the failing test, and the cause is a missing check in the parser. " * 4
CODE = 'def area(shape):\n    if shape.sides < 3:\n        raise ValueError("too few")\n' * 12


def parameter(rng):
    """A schema and a value for it, in about the mix that MCP servers have."""
    options, top = rng.sample(WORDS, 3), rng.choice([10, 50, 100, 1000])
    inner = {"id": {"type": "integer"}, "note": {"type": "string"}}
    kinds = [
        (8, {"type": "string"}, "release notes for the next version"),
        (2, {"type": "integer"}, 1024),
        (1, {"type": "integer", "minimum": 1, "maximum": top}, 7),
        (1, {"type": "number"}, 0.75),
        (2, {"type": "boolean"}, True),
        (2, {"type": "string", "enum": options}, options[0]),
        (2, {"type": "array", "items": {"type": "string"}}, ["needs review", "good first issue"]),
        (1, {"type": "object", "properties": inner, "required": ["id"]}, {"id": 3, "note": "ok"}),
    ]
    [(_, schema, value)] = rng.choices(kinds, [weight for weight, _, _ in kinds])
    return schema | {"description": " ".join(rng.sample(WORDS, 8))}, value


def tool(name, parameters, required):
    properties = {key: schema for key, (schema, _) in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "strict": True, "parameters": schema}
    arguments = json.dumps({key: value for key, (_, value) in parameters.items()})
    return {"type": "function", "function": function}, toolwire.Call("", name, arguments)


def workload(count, longest=None):
    """Tools of three to six parameters, and a reply: prose, a file, and up to four more calls."""
    rng = random.Random(count)
    content = {"type": "string"} | ({"maxLength": longest} if longest else {})
    file = {"path": ({"type": "string"}, "src/shapes.py"), "content": (content, CODE)}
    made = [tool("write_file", file | {"append": ({"type": "boolean"}, False)}, list(file))]
    for index in range(1, count):
        keys = rng.sample(WORDS, rng.randint(3, 6))
        name = "_".join(rng.sample(WORDS, 2)) + f"_{index}"
        made.append(tool(name, {key: parameter(rng) for key in keys}, keys[: rng.randint(1, 2)]))
    calls = [call for _, call in made[:5]]
    return [definition for definition, _ in made], toolwire.Message(content=PROSE, calls=calls)


def renew(tools):
    """Makes them tools that toolwire does not remember."""
    tools[0]["function"]["parameters"]["description"] = str(time.perf_counter_ns())


def timed(action, runs):
    """The least CPU time of some runs in milliseconds, and the result."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        result = action()
        times.append(time.process_time() - start)
    return min(times) * 1e3, result


def replay(compiled, ids, vocabulary_size, runs):
    """The microseconds of each mask along a reply, the least of some runs."""
    mask, best = xgrammar.allocate_token_bitmask(1, vocabulary_size), [float("inf")] * len(ids)
    for _ in range(runs):
        matcher = xgrammar.GrammarMatcher(compiled)
        for at, id in enumerate(ids):
            start = time.thread_time()
            matcher.fill_next_token_bitmask(mask)
            best[at] = min(best[at], (time.thread_time() - start) * 1e6)
            assert mask[0, id // 32] >> id % 32 & 1 and matcher.accept_token(id), f"token {at}"
    return best


def compare(format, tokenizer, info, count, longest, runs):
    tools, reply = workload(count, longest)
    ids = tokenizer.encode(toolwire.render(reply, format), add_special_tokens=False)
    builders = {
        "toolwire": lambda: toolwire.constrain(format, tools).structural_tag(),
        "built-in": lambda: xgrammar.get_model_structural_tag(
            BUILT_IN[format], tools, reasoning=False
        ).model_dump(),
    }
    rows = {}
    for name, build in builders.items():
        building, tag = timed(lambda build=build: renew(tools) or build(), 50)
        rebuilding, _ = timed(build, 20)
        compiling, compiled = timed(
            lambda tag=tag: xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(
                json.dumps(tag)
            ),
            runs,
        )
        masks = replay(compiled, ids, info.vocab_size, runs)
        spread = statistics.median(masks), max(masks), sum(masks) / 1e3
        rows[name] = building, rebuilding, compiling, *spread
    rows["ratio"] = [ours / theirs for ours, theirs in zip(*rows.values(), strict=True)]
    case = f"{format}, {count} tools" + f", maxLength {longest}" * bool(longest)
    for name, row in rows.items():
        print(f"{case:42}{name:10}" + "".join(f"{figure(cell):>12}" for cell in row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", nargs="+", choices=BUILT_IN, default=list(BUILT_IN))
    parser.add_argument("--tools", nargs="+", type=int, default=[1, 10, 50], metavar="COUNT")
    parser.add_argument("--quick", action="store_true", help="leave out maxLength")
    options = parser.parse_args()

    print("CPU time on one thread, with a fresh compiler. A ratio below 1 favours toolwire.")
    columns = ("build ms", "again ms", "compile ms", "median µs", "worst µs", "masks ms")
    print(" " * 52 + "".join(f"{column:>12}" for column in columns))
    granite = AutoTokenizer.from_pretrained(PIECES_FROM)
    for format in options.format:
        tokenizer = copy.deepcopy(granite)
        tokenizer.add_tokens(MARKER_TOKENS[format])
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
        for count in options.tools:
            compare(format, tokenizer, info, count, None, runs=3)
        if format == "glm47" and not options.quick:
            compare(format, tokenizer, info, 1, 2000, runs=1)


if __name__ == "__main__":
    main()
