"""The CPU that a real API server spends on streaming GLM replies that loop inside a call.

The model is scripted, and writes about 200 tokens a second for each request, in steps of 4.
Grammars that would not let it loop, toolwire's and vLLM's own, are off.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import requests

from benchmarks.measure import figure
from benchmarks.peers.engines import SGLANG_NAMES, VLLM_NAMES
from benchmarks.workloads import TOOLS, looping_call
from tests.real.plugins.families import serve_family

FORMAT = "glm47"
BUILT_IN = {"vllm": VLLM_NAMES[FORMAT], "sglang": SGLANG_NAMES[FORMAT]}
ENVIRONMENT = {"TOOLWIRE_CONSTRAIN": "0", "VLLM_ENFORCE_STRICT_TOOL_CALLING": "0"}


def load(server, text, tokens, count):
    """The share of a core, and the CPU microseconds a token, while `count` requests run."""
    script = server.script(text, step=4, delay=0.02)
    body = {
        "model": server.model,
        "messages": [{"role": "user", "content": script.cue}],
        "tools": TOOLS,
        "chat_template_kwargs": {"enable_thinking": False},
        "max_tokens": tokens,
        "stream": True,
    }

    def request(_):
        response = requests.post(f"{server.url}/v1/chat/completions", json=body)
        if '"finish_reason":"length"' not in response.text:
            raise RuntimeError(f"The reply did not run to its limit: {response.text[-500:]}")

    process = psutil.Process(server.pid)
    cpu, start = sum(process.cpu_times()[:2]), time.monotonic()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(request, range(count)))
    cpu, elapsed = sum(process.cpu_times()[:2]) - cpu, time.monotonic() - start
    if not text.startswith(script.outcome()["written"]):
        raise RuntimeError("A grammar kept the model from looping.")
    return cpu / elapsed, 1e6 * cpu / (count * tokens)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", nargs="+", choices=BUILT_IN, default=list(BUILT_IN))
    parser.add_argument("--requests", nargs="+", type=int, default=[1, 8, 16])
    parser.add_argument("--tokens", type=int, default=6_000, help="of each request")
    options = parser.parse_args()

    text = looping_call(FORMAT, repeats=options.tokens // 10).text
    print("| engine | parser | requests | share of a core | microseconds a token |")
    print("|---|---|--:|--:|--:|")
    for engine in options.engine:
        for name, parsers in [("built-in", BUILT_IN[engine]), ("toolwire", None)]:
            setup = {"parsers": parsers, "context": options.tokens + 2048, "env": ENVIRONMENT}
            with serve_family(engine, FORMAT, **setup) as client:
                load(client.server, text, tokens=40, count=1)  # the first request imports things
                for count in options.requests:
                    share, micros = load(client.server, text, options.tokens, count)
                    figures = f"{count} | {100 * share:.1f}% | {figure(micros)}"
                    print(f"| {engine} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
