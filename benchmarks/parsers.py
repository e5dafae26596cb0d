"""toolwire's parser beside vLLM's, SGLang's, transformers' and deepseek-recipe."""

from benchmarks import comparison
from benchmarks.measure import WHOLE
from benchmarks.peers import PEERS
from toolwire.parsing import COMPILED


def main():
    parser = comparison.command_line(__doc__)
    rivals = list(PEERS)[1:]
    parser.add_argument("--peers", nargs="*", choices=rivals, default=rivals)
    options = parser.parse_args()
    comparison.silence_engines()
    peers = {name: PEERS[name] for name in ["toolwire", *options.peers]}

    print(f"toolwire is {'compiled' if COMPILED else 'NOT compiled'}.", comparison.LEGEND)
    for chunk in options.chunk or ([1, WHOLE] if options.quick else [1, 4, 64, WHOLE]):
        rows = comparison.compare(peers, options, chunk)
        if chunk == WHOLE:
            # A peer that hands a JSON call to `json.loads` never sees that its keys repeat.
            for repeats in (False, True):
                print("With repeated keys:" if repeats else "Without repeated keys:")
                some = {row: costs for row, costs in rows.items() if ("loop" in row[1]) == repeats}
                comparison.summarise(some, "toolwire", ["vllm", "sglang", "transformers"])
            print("All workloads:")
            comparison.summarise(rows, "toolwire", ["vllm", "sglang", "transformers"])
        else:
            comparison.summarise(rows, "toolwire", ["vllm", "sglang"])
        for rival in options.peers:
            comparison.summarise(rows, "toolwire", [rival])
        comparison.require_right(rows, "toolwire")


if __name__ == "__main__":
    main()
