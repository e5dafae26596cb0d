"""Every format's streaming cost against the median.

python -m benchmarks.formats
"""

import json
import re
import statistics

import toolwire
from benchmarks import tokens
from benchmarks.measure import stream_seconds
from benchmarks.workloads import TOOLS, WORKLOADS
from toolwire.formats import resolve

NAMES = ["agent-turn", "content-2k", "file-2k", "loop-400", "array-5k", "calls-50"]
TAG = re.compile(r"(<[^<>\s\"=]{2,40}>|\[/?[A-Z_]{4,}\]|\]<\]minimax\[>\[)")


def pieces_of(text, format):
    """A tag that is part of a marker is one token, as it is in most vocabularies."""
    markers = "\n".join(resolve(format).markers)
    parts = enumerate(TAG.split(text))
    return [
        piece
        for at, part in parts
        for piece in ([part] if at % 2 and part in markers else tokens.split_plain(part))
    ]


def micros(format, pieces, reasoning_open):
    return 1e6 * stream_seconds(format, TOOLS, pieces, reasoning_open, runs=10) / len(pieces)


def workload(name, format):
    """The reply's tokens and start. A format without reasoning says the same as content."""
    if name == "agent-turn" and not resolve(format).reasoning:
        turn = WORKLOADS[name]("glm47").expected
        calls = [toolwire.Call("", name, json.dumps(values)) for name, values in turn.calls]
        text = toolwire.render(toolwire.Message("", turn.reasoning, calls), format)
        return pieces_of(text, format), False
    if name == "loop-400":
        # Numbered keys can be rendered in any format; then they lose the numbers.
        [(tool, once)] = WORKLOADS[name]("glm47").expected.calls
        values = {f"{n:03}@{key}": once[key] for n in range(400) for key in list(once)[1:]}
        message = toolwire.Message(calls=[toolwire.Call("", tool, json.dumps(values))])
        return pieces_of(re.sub(r"\d{3}@", "", toolwire.render(message, format)), format), False
    reply = WORKLOADS[name](format)
    return pieces_of(reply.text, format), reply.reasoning_open


def compare_formats():
    print("| workload | median µs a token | dearest formats, against the median |")
    print("| --- | --: | --- |")
    formats = toolwire.format_names()
    table = {name: {f: micros(f, *workload(name, f)) for f in formats} for name in NAMES}
    means = {f: statistics.geometric_mean(row[f] for row in table.values()) for f in formats}
    for name, costs in (table | {"geometric mean": means}).items():
        median = statistics.median(costs.values())
        dearest = sorted(costs, key=costs.get, reverse=True)[:4]
        ratios = ", ".join(f"{format} {costs[format] / median:.1f}x" for format in dearest)
        print(f"| {name} | {median:.2f} | {ratios} |")


if __name__ == "__main__":
    compare_formats()
