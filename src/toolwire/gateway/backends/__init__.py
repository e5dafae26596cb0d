"""Where text comes from, by the name that `--backend` gives."""

from toolwire.gateway.backends.base import Backend, RawBackend
from toolwire.gateway.backends.chat import ChatEndpoint
from toolwire.gateway.backends.completions import Sglang, Vllm
from toolwire.gateway.backends.embedded import Embedded
from toolwire.gateway.backends.llamacpp import LlamaCpp

RAW_BACKENDS: dict[str, type[RawBackend]] = {
    "embedded": Embedded,
    "vllm": Vllm,
    "sglang": Sglang,
    "llamacpp": LlamaCpp,
}
BACKENDS: dict[str, type[Backend]] = {**RAW_BACKENDS, "chat": ChatEndpoint}
