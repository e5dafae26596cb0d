"""Each parser, driven as its server drives it. A peer's library is imported on first use."""

from benchmarks.peers.base import Peer
from benchmarks.peers.engines import Sglang, Vllm
from benchmarks.peers.libraries import Recipe, Toolwire, Transformers

PEERS = {
    "toolwire": Toolwire,
    "vllm": Vllm,
    "sglang": Sglang,
    "transformers": Transformers,
    "deepseek-recipe": Recipe,
}

__all__ = ["PEERS", "Peer", "Recipe", "Sglang", "Toolwire", "Transformers", "Vllm"]
