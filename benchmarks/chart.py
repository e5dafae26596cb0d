"""Draw each parser's cost per token against the length of a streamed argument, as an SVG file."""

import argparse
import math
from pathlib import Path

from benchmarks import comparison
from benchmarks.measure import measure, settle
from benchmarks.peers import PEERS
from benchmarks.tokens import MARKER_TOKENS
from benchmarks.workloads import source_file

LENGTHS = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000)
COLOURS = {
    "toolwire": "#0072b2",
    "vllm": "#e69f00",
    "sglang": "#d55e00",
    "transformers": "#009e73",
    "deepseek-recipe": "#cc79a7",
}
WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 620, 50, 360


def measure_curves(format, limit):
    """{parser: [(tokens, microseconds a token)]}. A curve ends where its parser is too slow."""
    curves = {name: [] for name, peer in PEERS.items() if format in (peer.formats or [format])}
    for position, length in enumerate(LENGTHS):
        reply = source_file(format, length)
        for name, curve in curves.items():
            if len(curve) == position:
                peer = PEERS[name](reply)
                settle()
                cost = measure(peer, 1, seconds=0.3, limit=limit)
                print(f"{name:16} {length:>7,} tokens: {cost}", flush=True)
                if not cost.cut_short:
                    curve.append((length, cost.micros))
    return curves


def draw(curves, title):
    powers = [math.log10(cost) for curve in curves.values() for _, cost in curve]
    low, high = math.floor(min(powers)), math.ceil(max(powers))

    def x(length):
        share = math.log(length / LENGTHS[0]) / math.log(LENGTHS[-1] / LENGTHS[0])
        return round(LEFT + share * (RIGHT - LEFT), 1)

    def y(cost):
        return round(BOTTOM - (math.log10(cost) - low) / (high - low) * (BOTTOM - TOP), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        'font-family="sans-serif" font-size="13" fill="#333">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        _text(LEFT, 28, title, 'font-size="15" font-weight="bold"'),
        _text((LEFT + RIGHT) / 2, BOTTOM + 44, "Tokens in the argument", 'text-anchor="middle"'),
        _text(
            -(TOP + BOTTOM) / 2,
            20,
            "CPU microseconds a token",
            'text-anchor="middle" transform="rotate(-90)"',
        ),
    ]
    for cost in (10**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{LEFT} {y(cost)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(_text(LEFT - 8, y(cost) + 4, f"{cost:,g}", 'text-anchor="end"'))
    parts += [_text(x(n), BOTTOM + 20, f"{n:,}", 'text-anchor="middle"') for n in LENGTHS]
    for name, curve in curves.items():
        colour, points = COLOURS[name], [(x(length), y(cost)) for length, cost in curve]
        line = " ".join(f"{a},{b}" for a, b in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{a}" cy="{b}" r="3" fill="{colour}"/>' for a, b in points]
    lowest_free = {}  # labels at one length are moved apart, from the top down
    ends = [(y(curve[-1][1]), x(curve[-1][0]), name) for name, curve in curves.items() if curve]
    for height, end, name in sorted(ends):
        height = max(height, lowest_free.get(end, 0))
        lowest_free[end] = height + 15
        parts.append(_text(end + 9, height + 4, name, f'fill="{COLOURS[name]}"'))
    return "\n".join([*parts, "</svg>\n"])


def _text(x, y, text, attributes):
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{text}</text>'


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--format", choices=MARKER_TOKENS, default="glm47")
    parser.add_argument("--limit", type=float, default=20, help="CPU seconds for one reply")
    options = parser.parse_args()
    comparison.silence_engines()
    title = f"Streaming a source file as a {options.format} argument, one token a chunk"
    options.output.write_text(draw(measure_curves(options.format, options.limit), title), "utf-8")


if __name__ == "__main__":
    main()
