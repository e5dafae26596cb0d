"""Replay a GLM reply that loops inside one call, and see whether its API server would survive.

The clock is virtual. Tokens arrive in steps at a steady rate, and each pass of the server's event
loop hands the parser all that has arrived. The parser's measured time counts double, for a busy
machine. A liveness probe is answered between passes, and three misses in a row kill the server.
"""

import argparse
import math
import time

from benchmarks import comparison
from benchmarks.measure import figure, settle
from benchmarks.peers import PEERS
from benchmarks.workloads import looping_call

TOKENS_A_SECOND = 200
TOKENS_A_STEP = 4
SLOWDOWN = 2
PROBE_PERIOD, PROBE_TIMEOUT, FATAL_MISSES = 30, 5, 3
FINAL_SECONDS = 60


def replay(peer, length, limit):
    """Return how it ended, when, and the busy share of the whole time and of its last minute."""
    pieces, mailbox = peer.reply.pieces[:length], []
    outputs = peer.stream(iter(mailbox.pop, None))
    period = TOKENS_A_STEP / TOKENS_A_SECOND
    now, read, next_probe, misses = 0.0, 0, PROBE_PERIOD, 0
    passes, total, ending = [], 0.0, "finished"
    while read < len(pieces):
        steps = max(read // TOKENS_A_STEP + 1, math.floor(now / period))
        now = max(now, steps * period)
        mailbox.append(peer.chunk(pieces[read : steps * TOKENS_A_STEP]))
        read = steps * TOKENS_A_STEP
        start = time.process_time()
        next(outputs)
        busy = SLOWDOWN * (time.process_time() - start)
        passes.append((now, busy))
        now, total = now + busy, total + busy
        while next_probe <= now and misses < FATAL_MISSES:
            misses = misses + 1 if now - next_probe > PROBE_TIMEOUT else 0
            next_probe += PROBE_PERIOD
        if misses == FATAL_MISSES or total / SLOWDOWN > limit:
            ending = "killed" if misses == FATAL_MISSES else "alive at the time limit"
            break
    last = [(began, busy) for began, busy in passes if began + busy > now - FINAL_SECONDS]
    return ending, now, total / now, sum(busy for _, busy in last) / (now - last[0][0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=240_000)
    parser.add_argument("--limit", type=float, default=300, help="CPU seconds for each parser")
    names = ["toolwire", "vllm", "sglang"]
    parser.add_argument("--peers", nargs="*", choices=names[1:], default=names[1:])
    options = parser.parse_args()
    comparison.silence_engines()

    reply = looping_call("glm47", repeats=options.tokens // 16)
    print(
        "| parser | ending | at | busy overall | busy in the last minute |\n|---|---|--:|--:|--:|"
    )
    for name in ["toolwire", *options.peers]:
        peer = PEERS[name](reply)
        settle()
        ending, seconds, overall, final = replay(peer, options.tokens, options.limit)
        shares = f"{figure(100 * overall)}% | {figure(100 * final)}%"
        print(f"| {name} | {ending} | {seconds:,.0f} s | {shares} |", flush=True)


if __name__ == "__main__":
    main()
