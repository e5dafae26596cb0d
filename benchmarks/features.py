"""What each feature of the parser costs, on small and large replies, whole and streamed.

python -m benchmarks.features
"""

import json
import math
import statistics
import time

import toolwire
from benchmarks.formats import pieces_of
from benchmarks.workloads import TOOLS, WORKLOADS

FORMATS = ("glm47", "hermes", "deepseek_v4")
LINES = {"ASCII": "Read the route table, then fix it.\n", "CJK": "先读路由表，再修复。\n"}
SIZES = {"small": 5, "large": 2000}
MANY_TOOLS = TOOLS + [
    {"name": f"tool_{n}", "parameters": {"type": "object"}} for n in range(500 - len(TOOLS))
]


def call(format, content):
    arguments = json.dumps({"file_path": "notes.md", "content": content}, ensure_ascii=False)
    message = toolwire.Message(calls=[toolwire.Call("", "Write", arguments)])
    return toolwire.render(message, format, reasoning_open=False)


def foreign_call(format, content):
    return call("qwen3_coder", content)


def quoted_call(format, content):
    return f"Like this:\n```\n{call(format, content)}\n```\nI will not run it."


def example_in_a_value(format, content):
    return call(format, content + call(format, "An example."))


# The text, the options, and how many calls it has.
FEATURES = {
    "a call": (call, {}, 1),
    "with 500 tools": (call, {"tools": MANY_TOOLS}, 1),
    "with spans": (call, {"spans": True}, 1),
    "rescued from another dialect": (foreign_call, {}, 1),
    "quoted in a fence": (quoted_call, {}, 0),
    "with an example call in its value": (example_in_a_value, {}, 1),
}


def least_seconds(*runs):
    """The runs take turns, so that they meet the same load."""
    best, spent = [math.inf] * len(runs), 0
    while spent < 0.05 * len(runs):
        for at, run in enumerate(runs):
            start = time.process_time()
            run()
            seconds = time.process_time() - start
            best[at], spent = min(best[at], seconds), spent + seconds
    return best


def streamer(format, pieces, **options):
    def stream():
        parser = toolwire.Parser(format, **options)
        for piece in pieces:
            parser.feed(piece)
        parser.finish()

    return stream


def costs(format, feature, content):
    """Microseconds for the whole text, and a token when it is streamed."""
    write, options, calls = FEATURES[feature]
    text, options = write(format, content), {"tools": TOOLS, "reasoning_open": False} | options
    assert len(toolwire.parse(text, format, **options).calls) == calls, (format, feature)
    [whole] = least_seconds(lambda: toolwire.parse(text, format, **options))
    if "spans" in options:
        return 1e6 * whole, None
    pieces = pieces_of(text, format)
    [streamed] = least_seconds(streamer(format, pieces, **options))
    return 1e6 * whole, 1e6 * streamed / len(pieces)


def print_features():
    columns = [(size, script) for size in SIZES for script in LINES]
    print("| µs whole / µs a token |", " | ".join(map(", ".join, columns)), "|")
    print("| --- |" + " --: |" * len(columns))
    for feature in FEATURES:
        cells = []
        for size, script in columns:
            found = [costs(format, feature, LINES[script] * SIZES[size]) for format in FORMATS]
            wholes, streams = zip(*found, strict=True)
            streamed = f" / {max(streams):.2f}" if all(streams) else ""
            cells.append(f"{max(wholes):,.0f}{streamed}")
        print(f"| {feature} | {' | '.join(cells)} |")


def print_cost_of_rescue():
    ratios = []
    for format in FORMATS:
        for name in ("agent-turn", "content-2k", "file-2k", "array-5k", "calls-50"):
            reply = WORKLOADS[name](format)
            options = {"tools": TOOLS, "reasoning_open": reply.reasoning_open}
            runs = [streamer(format, reply.pieces, rescue=on, **options) for on in (True, False)]
            on, off = least_seconds(*runs)
            ratios.append(on / off)
    mean = statistics.geometric_mean(ratios)
    print(
        f"\nWell-formed replies, with rescue against without: {mean:.3f}, worst {max(ratios):.3f}"
    )


if __name__ == "__main__":
    print_features()
    print_cost_of_rescue()
