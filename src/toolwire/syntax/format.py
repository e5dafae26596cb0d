"""One model family's wire format."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from typing import Any, TypeVar

from msgspec import Struct, structs

from toolwire.syntax.dialects import Dialect
from toolwire.syntax.ids import Ids
from toolwire.syntax.nodes import Block, Marker, Node, Repaired, Word

T = TypeVar("T")


class Format(Struct, frozen=True, eq=False, dict=True):
    """A turn is written as reasoning, content, calls and `ending`, and read in any order."""

    name: str
    calls: Node
    """Holds a `Call`. If no `Repeat` is around that, each call is a block of its own."""
    reasoning: Block | None = None
    content: Block = Block()
    separator: str = ""
    """Layout between content and calls."""
    ending: Node = ()

    opener: Node = ()
    """Where a turn is a run of messages: opens each block. The prompt may hold the first."""
    closer: Node = ()
    """Closes each block. The last is the stop token, which the text lacks."""
    aside: Block | None = None
    """A message to someone else than the user or a tool. It is quoted in a note."""

    reasoning_open: bool = False
    """The family's template opens the reasoning block by default."""
    assistant: str = ""
    """Starts the assistant's turn, where no end-of-turn token closes the turn before it."""
    end_of_turn: tuple[str, ...] = ()
    ids: Ids = Ids()
    suffix: str = ""
    """A part of the markers that varies with the checkpoint: `:` and any word, or nothing."""

    aliases: tuple[str, ...] = ()
    """The engines' other names. `sglang:NAME` holds only for that engine."""
    models: str = ""
    second_hand: bool = False
    """The layout is known from other parsers, not from the model's template or encoder."""
    signs: tuple[str, ...] = ()
    """Text in a chat template, prompt or vocabulary that tells it from formats with like calls."""
    model_types: tuple[str, ...] = ()
    """Values of `model_type` in config.json that no other format's models have."""

    def variant(self, name: str, **changes: Any) -> Format:
        """Another format with this one's syntax, but none of its names, models or signs."""
        identity = {"aliases": (), "models": "", "signs": (), "model_types": ()}
        return structs.replace(self, name=name, **identity | changes)

    def with_suffix(self, suffix: str) -> Format:
        """This format as a checkpoint with another marker suffix writes it."""

        def respell(part: Any) -> Any:
            if isinstance(part, str):
                return part.replace(self.suffix, suffix)
            if isinstance(part, tuple):
                return tuple(map(respell, part))
            if isinstance(part, Struct):
                return type(part)(*map(respell, structs.astuple(part)))
            return part

        return respell(self) if self.suffix else self

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every marker that is read. The tokens inside them must survive decoding."""
        blocks = (self.reasoning, self.content, self.aside)
        parts = (*blocks, self.calls, self.ending, self.opener, self.closer)
        return tuple(filter(None, dict.fromkeys(_spellings(parts))))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Format {self.name}>"


def per_format(derive: Callable[[Format], T]) -> Callable[[Format], T]:
    """Caches what is derived from a format on the format, so that both are freed together."""
    key = f"{derive.__module__}.{derive.__qualname__}"

    @wraps(derive)
    def cached(format: Format) -> T:
        derived: dict[str, T] = format.__dict__
        return derived[key] if key in derived else derived.setdefault(key, derive(format))

    return cached


def _spellings(part: object) -> Iterator[str]:
    match part:
        case str():
            yield part.strip()
        case Marker(text):
            yield text.strip()
        case tuple():
            for item in part:
                yield from _spellings(item)
        case Repaired(body):
            yield from _spellings(body)
        case Dialect() if part.delimited:
            yield part.quote
        case Word() | Dialect():
            pass
        case Struct():
            yield from _spellings(structs.astuple(part))
