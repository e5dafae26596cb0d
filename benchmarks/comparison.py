"""Run parsers side by side over formats, workloads and chunk sizes, and print Markdown tables."""

import argparse
import logging
import os
import statistics

from benchmarks.measure import WHOLE, figure, measure, settle
from benchmarks.tokens import MARKER_TOKENS
from benchmarks.workloads import WORKLOADS

LEGEND = (
    "CPU microseconds a token, building the parser included.\n"
    "`>`: stopped at the time limit, so a lower bound. `!`: the result was wrong."
)
_SLOW_WORKLOADS = ("file-100k", "loop-4000")


def command_line(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="short runs of the shorter workloads")
    parser.add_argument("--format", nargs="+", choices=MARKER_TOKENS, default=list(MARKER_TOKENS))
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--chunk", nargs="+", type=int, metavar="TOKENS", help=f"{WHOLE} is the whole text"
    )
    return parser


def silence_engines():
    """Call this before importing an engine. Logging is also kept out of the timings."""
    os.environ.update(DO_NOT_TRACK="1", VLLM_NO_USAGE_STATS="1")
    logging.disable(logging.ERROR)


def compare(peers, options, tokens_a_chunk):
    """Print a table, and return its rows: {(format, workload): {peer's name: Cost}}."""
    usual = [name for name in WORKLOADS if not (options.quick and name in _SLOW_WORKLOADS)]
    seconds, limit = (0.03, 0.25) if options.quick else (0.3, 5)
    title = "Whole text" if tokens_a_chunk == WHOLE else f"Streamed, {tokens_a_chunk} to a chunk"
    print(f"\n## {title}\n")
    _print_row("format", "workload", "tokens", *peers)
    _print_row(*["---"] * 2, *["--:"] * (1 + len(peers)))
    rows = {}
    for format in options.format:
        for workload in options.workload or usual:
            reply = WORKLOADS[workload](format)
            able = {n: p(reply) for n, p in peers.items() if format in (p.formats or [format])}
            settle()
            costs = {n: measure(peer, tokens_a_chunk, seconds, limit) for n, peer in able.items()}
            rows[format, workload] = costs
            _print_row(format, workload, len(reply.pieces), *(costs.get(n, "") for n in peers))
    print()
    return rows


def summarise(rows, ours, rivals):
    """Print how many times faster `ours` is than the fastest of `rivals` in each row."""
    ratios = {
        row: min(costs[name].micros for name in rivals) / costs[ours].micros
        for row, costs in rows.items()
        if all(name in costs for name in rivals)
    }
    if ratios:
        worst = min(ratios, key=ratios.get)
        against = f"the fastest of {', '.join(rivals)}" if len(rivals) > 1 else rivals[0]
        print(
            f"- {ours} against {against}: {figure(statistics.geometric_mean(ratios.values()))}x "
            f"as a geometric mean, at least {figure(ratios[worst])}x ({' '.join(worst)})"
        )


def require_right(rows, ours):
    if wrong := [" ".join(row) for row, costs in rows.items() if costs[ours].wrong]:
        raise SystemExit(f"{ours} gave a wrong result: {', '.join(wrong)}")


def _print_row(format, workload, *cells):
    figures = " | ".join(f"{cell!s:>12}" for cell in cells)
    print(f"| {format:12} | {workload:10} | {figures} |", flush=True)
