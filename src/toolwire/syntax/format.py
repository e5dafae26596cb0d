"""One model family's wire format."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar

from msgspec import Struct, structs

from toolwire.mistakes import expect
from toolwire.syntax.annotations import Checked
from toolwire.syntax.dialects import Dialect
from toolwire.syntax.ids import Ids
from toolwire.syntax.nodes import Block, Elements, Marker, Node, Repaired, Word

T = TypeVar("T")


class Format(Checked, frozen=True, eq=False, dict=True):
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
        expect("suffix", suffix, str, "a string")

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
    def parts(self) -> tuple[str | Marker | Dialect | Elements, ...]:
        """Each part of the description that spells something."""
        blocks = (self.reasoning, self.content, self.aside)
        return tuple(_parts((*blocks, self.calls, self.ending, self.opener, self.closer), {}))

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every marker that is read. The tokens inside them must survive decoding."""
        return tuple(filter(None, dict.fromkeys(_spelling(part).strip() for part in self.parts)))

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


def _parts(node: object, found: dict[Any, None]) -> dict[Any, None]:
    if isinstance(node, str | Marker | Dialect | Elements):
        found[node] = None
    elif isinstance(node, Repaired):
        _parts(node.body, found)
    elif isinstance(node, tuple | Struct) and not isinstance(node, Word):
        for part in node if isinstance(node, tuple) else structs.astuple(node):
            _parts(part, found)
    return found


def _spelling(part: str | Marker | Dialect | Elements) -> str:
    match part:
        case Marker(text) | Elements(text):
            return text
        case Dialect():
            return part.quote if part.delimited else ""
    return part
