"""Where text comes from, by the name that `--backend` gives."""

from toolwire.gateway.backends.base import Backend
from toolwire.gateway.backends.completions import Sglang, Vllm
from toolwire.gateway.backends.embedded import Embedded
from toolwire.gateway.backends.llamacpp import LlamaCpp

BACKENDS: dict[str, type[Backend]] = {
    "embedded": Embedded,
    "vllm": Vllm,
    "sglang": Sglang,
    "llamacpp": LlamaCpp,
}
