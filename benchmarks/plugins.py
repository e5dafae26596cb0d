"""Each plugin beside its engine's built-in parser, both through the engine's parser interface."""

from benchmarks import comparison
from benchmarks.peers import Sglang, Vllm
from benchmarks.peers.plugins import SglangFloor, SglangPlugin, VllmFloor, VllmPlugin

ENGINES = {
    "vllm": {"toolwire": VllmPlugin, "built-in": Vllm, "no parsing": VllmFloor},
    "sglang": {"toolwire": SglangPlugin, "built-in": Sglang, "no parsing": SglangFloor},
}


def main():
    parser = comparison.command_line(__doc__)
    parser.add_argument("--engine", nargs="+", choices=ENGINES, default=list(ENGINES))
    options = parser.parse_args()
    comparison.silence_engines()

    print(comparison.LEGEND)
    for engine in options.engine:
        print(f"\n# {engine}")
        for chunk in options.chunk or [1]:
            rows = comparison.compare(ENGINES[engine], options, chunk)
            comparison.summarise(rows, "toolwire", ["built-in"])
            comparison.summarise(rows, "no parsing", ["built-in"])
            comparison.require_right(rows, "toolwire")


if __name__ == "__main__":
    main()
