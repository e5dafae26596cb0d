"""`TokenParser` beside the stream parser of `tml-renderers`: CPU time per token, one id a call."""

import argparse
import json
import math
import statistics
import time

from tml_renderers import chat

import toolwire
from benchmarks import workloads
from benchmarks.measure import figure, settle
from tests.real.rendered import FAMILIES, Turn, family
from toolwire.parsing import COMPILED

RENDERERS = list({format: name for name, format in FAMILIES.items()}.values())
WORKLOADS = ["agent-turn", "content-2k", "file-2k"]
TOOLS = [
    tool | {"function": tool["function"] | {"description": "A tool."}} for tool in workloads.TOOLS
]


def ours(model, prompt, chunks, keep):
    tokenizer = model.vocabulary.tokenizer
    parser = toolwire.TokenParser(model.format, TOOLS, tokenizer=tokenizer, prompt=prompt)
    for chunk in chunks:
        keep(parser.feed(chunk))
    keep(parser.finish())


def theirs(parser, chunks, keep):
    with parser.parse_stream() as stream:
        for chunk in chunks:
            keep(stream.feed(chunk))
        keep(stream.finish())


def check(turn, events, updates):
    message = toolwire.Message.from_events(events)
    calls = [(call.name, json.loads(call.arguments)) for call in message.calls]
    assert Turn(message.reasoning, message.content, calls) == turn
    parts = [each.update.content for each in updates if isinstance(each.update, chat.Message)]
    names = [part.name for part in parts if isinstance(part, chat.InvokeTool)]
    assert parts and names == [name for name, _ in turn.calls]


def compare(model, turn, runs):
    """Each side's least microseconds a token. They take turns."""
    prompt, reply = model.render(turn, TOOLS)
    chunks, events, updates = [[id] for id in reply], [], []
    ours(model, prompt, chunks, events.extend)
    theirs(model.start(TOOLS)[1], chunks, updates.extend)
    check(turn, events, updates)

    settle()
    our_time = their_time = math.inf
    for _ in range(runs):
        parser = model.start(TOOLS)[1]  # It comes with the rendered prompt, so it is not timed.
        start = time.process_time()
        ours(model, prompt, chunks, len)
        middle = time.process_time()
        theirs(parser, chunks, len)
        their_time = min(their_time, time.process_time() - middle)
        our_time = min(our_time, middle - start)
    return 1e6 * our_time / len(reply), 1e6 * their_time / len(reply)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--renderers", nargs="+", default=RENDERERS)
    arguments.add_argument("--runs", type=int, default=50)
    options = arguments.parse_args()
    print(f"µs a token, toolwire ({'compiled' if COMPILED else 'source'}) / tml-renderers\n")
    print(f"| Format | {' | '.join(WORKLOADS)} |\n|---|{'--:|' * len(WORKLOADS)}")
    ratios = []
    for name in options.renderers:
        model, cells = family(name), []
        for workload in WORKLOADS:
            result = workloads.WORKLOADS[workload]("hermes").expected
            turn = Turn(result.reasoning, result.content, result.calls)
            our_cost, their_cost = compare(model, turn, options.runs)
            ratios.append(their_cost / our_cost)
            cells.append(f"{our_cost:.2f} / {their_cost:.2f}")
        print(f"| `{model.format}` | {' | '.join(cells)} |", flush=True)
    mean, least = statistics.geometric_mean(ratios), min(ratios)
    print(
        f"\ntoolwire is {figure(mean)} times as fast (geometric mean), and at least {figure(least)}"
    )


if __name__ == "__main__":
    main()
