"""How many of six kinds of schema, streamed and whole, come out right from the real servers."""

from benchmarks.peers.engines import SGLANG_NAMES, VLLM_NAMES
from tests.real.plugins.families import serve_family
from tests.real.plugins.schemas import KINDS, is_right

BUILT_IN = {"vllm": VLLM_NAMES, "sglang": SGLANG_NAMES}
# vLLM's own grammar would keep the model from writing some of the calls; this is about its parser.
ENVIRONMENT = {"VLLM_ENFORCE_STRICT_TOOL_CALLING": "0"}


def main():
    print("| engine | format | parser | right | wrong |\n|---|---|---|--:|---|")
    cases = [(kind, stream) for kind in KINDS for stream in (True, False)]
    for engine, names in BUILT_IN.items():
        for format in ("glm45", "glm47", "qwen3_coder"):
            for name, parsers in [("built-in", names[format]), ("toolwire", None)]:
                with serve_family(engine, format, parsers=parsers, env=ENVIRONMENT) as client:
                    wrong = [case for case in cases if not is_right(client, *case)]
                score = f"{len(cases) - len(wrong)} of {len(cases)}"
                kinds = ", ".join(dict.fromkeys(kind for kind, _ in wrong))
                print(f"| {engine} | {format} | {name} | {score} | {kinds} |", flush=True)


if __name__ == "__main__":
    main()
