"""The description language: a small grammar of frozen data.

A description says two things at once. The *written* form is what the model's template produces;
the renderer and the decoding grammar use only that. The *read* form adds whatever is `Accepted`
or `Repaired`; the parser uses all of it, and the next marker decides each of its choices.

A tuple is a sequence. A string is a marker, and whitespace at its ends is layout: written as it
stands, and read as any amount of whitespace.
"""

from __future__ import annotations

from typing import Literal as OneOf
from typing import TypeAlias

from toolwire.syntax.annotations import Checked, SyntaxNode
from toolwire.syntax.dialects import JSON, Dialect

# Markers


class Marker(SyntaxNode, frozen=True):
    """A marker whose whitespace is part of its spelling."""

    text: str


class Ahead(SyntaxNode, frozen=True):
    """Text that must come next, and is left for the following node to read. Never written."""

    text: str


# Structure


class Choice(SyntaxNode, frozen=True):
    """Alternatives. The renderer takes the first written one that can spell what it has."""

    options: tuple[Node, ...]


class Accepted(SyntaxNode, frozen=True):
    """An alternative that is read without remark, and never written."""

    body: Node


class Repaired(SyntaxNode, frozen=True):
    """An alternative that is damage with one reading: read with a note, and never written."""

    body: Node
    why: str


class Repeat(SyntaxNode, frozen=True):
    """One or more of `body`."""

    body: Node
    between: Node = ()


class AnyOrder(SyntaxNode, frozen=True):
    """Parts that are written in this order, and read in any order and number."""

    parts: tuple[Node, ...]
    between: Node = ()


class Unmarked(SyntaxNode, frozen=True):
    """Calls that open with ordinary punctuation, and so count only where no prose precedes them.

    As the body of a `Repaired`, they count anywhere, but only if the turn ends with them.
    """

    body: Node
    after_prose: bool = False
    """They also count after prose, as a repair, if the turn ends with them."""
    all_or_none: bool = False
    """No call counts until `body` is complete."""


class Call(SyntaxNode, frozen=True):
    """One call: it is complete where `body` ends."""

    body: Node


class Arguments(SyntaxNode, frozen=True):
    """A call's arguments, zero or more. `each` holds one key and one value."""

    each: Node
    between: Node = ()
    sorted: bool = False
    """The template sorts the keys."""


# Slots


Role: TypeAlias = OneOf[
    "name",
    "id",
    "named id",  # an id that holds the name, as the format's `Ids` describes
    "key",
    "name again",  # written, but the other one counts
    "key again",  # in a closer; it must match
    "number",  # the call's place in the turn, from 1; not read
    "header",  # neither written nor kept
    "stray",  # not written, and quoted in a note
]
Spelling: TypeAlias = OneOf["plain", "bare", "json", "attribute"]


class Word(SyntaxNode, frozen=True):
    """A short text that runs to the next marker."""

    role: Role
    spelling: Spelling = "plain"
    """`bare` holds no quotes, brackets or commas; `json` has the escapes of a JSON string;
    `attribute` has `&amp;` and `&quot;`."""
    dotted: bool = False
    """A name may carry a suffix after a dot, which is dropped."""


class Raw(SyntaxNode, frozen=True):
    """A value that runs to the next marker: a string as it is, anything else in `dialect`."""

    types: frozenset[str] | None = None
    """The JSON types that the surrounding markers announce. Without them the schema decides."""
    dialect: Dialect = JSON
    python_words: bool = False
    """Some of the family's templates write `True`, `False` and `None` here."""
    entities: bool = False
    """XML entities are decoded, and no string with `<`, `&` or a newline is written here."""
    escapes: bool = False
    """Python's backslash escapes are decoded. Such a value is only read: write a `Literal`."""


class Literal(SyntaxNode, frozen=True):
    """A value that shows its own type and end."""

    dialect: Dialect = JSON
    types: frozenset[str] | None = None
    """The JSON types that are written this way; all by default."""


class Elements(SyntaxNode, frozen=True):
    """A value as the inside of an element, each of whose tags follows `prefix`.

    A string is raw, a number or boolean is JSON, an object is one child per key, and an array
    is one `item` child per entry. A null entry is an empty `item`; no other null can be spelled.
    """

    prefix: str


class Packed(SyntaxNode, frozen=True):
    """A JSON value that stands for all the arguments: an object in a string, or null. Read only."""


class Block(Checked, frozen=True):
    """The markers around a stretch of free text."""

    opener: Node = ()
    closer: Node = ()
    always: bool = False
    """It is written even when it is empty."""
    before_calls: str = ""
    """The way to write `opener` when calls follow, if that is not its first."""
    inline: Node = ()
    """Markup in the middle of the text, which is read and left out."""


Value: TypeAlias = Raw | Literal | Elements | Packed
Node: TypeAlias = (
    "str | tuple[Node, ...] | Marker | Ahead | Choice | Accepted | Repaired | Repeat | AnyOrder"
    " | Unmarked | Call | Arguments | Word | Value"
)

NAME = Word("name")
KEY = Word("key")
HEADER = Word("header")

STRING = frozenset({"string"})
NUMBER = frozenset({"integer", "number"})
SCALAR = NUMBER | {"boolean", "null"}
CONTAINER = frozenset({"array", "object"})


def either(*options: Node) -> Choice:
    return Choice(options)


def written_options(choice: Choice) -> list[Node]:
    """The alternatives that a template may write. None at all means that it writes nothing."""
    return [option for option in choice.options if not isinstance(option, Accepted | Repaired)]


def fixed_text(node: Node) -> str:
    """How a node that holds no slot is written."""
    match node:
        case str():
            return node
        case Marker(text):
            return text
        case tuple():
            return "".join(map(fixed_text, node))
        case Choice():
            return fixed_text(tuple(written_options(node)[:1]))
        case Accepted() | Repaired() | Ahead():
            return ""
    raise ValueError(f"expected only markers and layout, found {node!r}")
