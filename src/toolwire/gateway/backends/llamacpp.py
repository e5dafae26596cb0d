"""llama.cpp's `llama-server`, through `/completion`."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from toolwire.gateway.backends.base import Engine, Generation, Grammar, Outcome
from toolwire.gateway.backends.remote import RemoteBackend
from toolwire.models import AddedToken


class _Timings(Struct, gc=False):
    cache_n: int | None = None


class _Event(Struct, gc=False):
    content: str | None = None  # None in an error.
    stop: bool = False
    stop_type: str | None = None
    tokens_predicted: int | None = None
    timings: _Timings | None = None


class _Slot(Struct):
    n_ctx: int


class _Properties(Struct):
    default_generation_settings: _Slot


_decode_event = msgspec.json.Decoder(_Event).decode


class LlamaCpp(RemoteBackend):
    path = "/completion"
    reuses_connections = False  # The server can drop one that has carried a stream.

    @classmethod
    def spell(cls, grammar: Grammar, marker_tokens: Mapping[str, AddedToken]) -> str:
        return grammar.gbnf()

    @classmethod
    def encode(cls, generation: Generation) -> dict[str, Any]:
        fields = msgspec.structs.asdict(generation.sampling)
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
        if fields["seed"] is not None:
            fields["seed"] %= 2**32 - 1  # The highest value asks for a random one.
        fields |= {
            "prompt": generation.prompt,
            "n_predict": generation.max_tokens,
            "preserved_tokens": generation.marker_tokens,
            "grammar": generation.grammar,
            "stream": True,
        }
        return {name: value for name, value in fields.items() if value is not None}

    async def discover(self) -> Engine:
        properties = await self.fetch_if_offered("/props", _Properties)
        length = properties.default_generation_settings.n_ctx if properties else 0
        return Engine(self.settings.model, length or await self.configured_context_length())

    async def tokenize(self, text: str) -> list[int] | None:
        return await self.fetch_tokens({"content": text})

    def read_event(self, data: bytes, outcome: Outcome) -> str:
        event = _decode_event(data)
        if event.content is None:
            raise self.failure(200, msgspec.json.decode(data))
        outcome.tokens = event.tokens_predicted or outcome.tokens + 1
        if event.stop:
            outcome.finish = "stop" if event.stop_type == "eos" else "length"
            outcome.cached_tokens = event.timings.cache_n if event.timings else None
        return event.content
