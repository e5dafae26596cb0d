"""The machine's states, and how each reads text.

`read(machine, text, position, end)` consumes what it can decide, perhaps moves the machine on,
and returns where it stopped. It inverts that position (`~`) if it needs more text to go on.
A state never decides on text that more text could change, which is why chunking cannot matter.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from toolwire.codecs import literal
from toolwire.codecs.jsontext import load, value_end
from toolwire.codecs.typed import ENTITIES, unescape
from toolwire.events import Content, Reasoning
from toolwire.parsing.scanner import Scanner
from toolwire.syntax import JSON, Dialect, Elements, Literal, Marker, Raw, Word
from toolwire.syntax.paths import Step

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine

MAX_WORD = 1024
"""Characters of a name, id or key."""

# What `Parser.feed` may do by itself with a chunk that cannot start a marker.
CLOSED, PROSE, RAW_STRING, RAW_HELD, JSON_STRING = range(5)

_SPACE: Any = re.compile(r"[ \t\r\n]*").match
_COMMON_LAYOUT = ("", " ", "\n", "\n\n")


class Edge:
    """A step of the description, ready to be taken."""

    __slots__ = ("consumes", "eventful", "step", "sure", "target")

    def __init__(self, step: Step, target: State) -> None:
        self.step = step
        self.target = target
        self.consumes = isinstance(step.to.item, Marker)
        self.sure = self.consumes and len(step.spelling or "") > 2
        """Its marker is more than punctuation, so it is unlikely to be data."""
        self.eventful = bool(
            step.ends_call or step.begins_call or step.repairs or step.unmarked or step.draft
        )


class State:
    scanner: Scanner[Edge]
    waits: Callable[[str], object]
    """True of some texts that `read` would only hold."""
    guards = ("", "")
    """No marker starts in a chunk that has neither."""

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        self.scanner = Scanner(edges, held, suffix)
        self.waits = self.scanner.prefixes.__contains__
        if len(initials := self.scanner.initials or ["<"]) <= 2:
            self.guards = (initials[0], initials[-1])

    def enter(self, machine: Machine) -> None:
        machine.state = self

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        raise NotImplementedError


class Gap(State):
    """Between markers: skips whitespace, then takes a marker, or else falls into a slot."""

    default: Edge | None = None
    closes = False
    """The call is complete."""
    may_close = False
    """The call needs no closer."""
    last_closer: str | None = None
    """The call would be complete but for this marker."""
    final = False
    """The turn may end here."""
    home: Text | None = None
    """Outside calls: whose text it is when nothing else matches."""

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect({text.lstrip(): edge for text, edge in edges.items()}, held, suffix)
        prefixes = ("", *self.scanner.prefixes)
        self.waits = {space + text for space in _COMMON_LAYOUT for text in prefixes}.__contains__

    def enter(self, machine: Machine) -> None:
        machine.state = self
        if (self.closes or self.home) and machine.doubt is None:
            if machine.call and not machine.end_call():
                machine.fail()
            elif self.home:
                machine.settle(self.home)

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        scanner = self.scanner
        start = _SPACE(text, position, end).end() if text[position] <= " " else position
        if end - start <= scanner.longest:
            rest = text[start:end]
            if edge := scanner.decided.get(rest):
                return machine.take(edge, text, position, end if edge.consumes else start)
            if not rest or scanner.may_become(rest):
                if start - position > 64:
                    # A marker of the state that this one may fall back to can start with "\r\n".
                    machine.space.append(text[position : start - 2])
                    position = start - 2
                return ~position
        if match := scanner.match(text, start, end):
            edge = scanner.meaning(match[0])
            return machine.take(edge, text, position, match.end() if edge.consumes else start)
        if self.default and machine.fall_into(self.default, text[position:start]):
            return start
        machine.fail(text[start])
        return position


class Text(State):
    """Reasoning, content, or (with no event) a message to someone else."""

    def __init__(self, event: type[Reasoning | Content] | None) -> None:
        self.event = event

    def enter(self, machine: Machine) -> None:
        machine.settle(self)
        machine.state = self
        if machine.draft:
            machine.fail()

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        start, stop, edge = self.scanner.next(text, position, end)
        if start > position:
            machine.say(text[position:start])
        if edge is None:
            return ~start
        machine.leave_prose(edge.step.layout)
        return machine.take(edge, text, start, stop if edge.consumes else start)


# What a word may hold, unless the request declares it. Each also matches every prefix of a match.
_NAME = r"\s*+[\w.:/@$+-]*+\s*+"
_SHAPES = {
    "name": _NAME,
    "name again": _NAME,
    "id": _NAME,
    "named id": _NAME,
    "number": _NAME,
    "header": r"[^\n]{0,64}+\s*+",
    "stray": r"(?![`'\"])[^<\]]*+",
    "key": r"\s*+[^<\n]*+(?:<[^<>\n]*+)?\s*+",
    "key again": r"[^<\n]*+(?:<[^<>\n]*+)?",
    "bare": r"""\s*+[^<\n"'(){}\[\],]*+\s*+""",
    "json": r"[^\n]*+",
}


class WordState(State):
    """A name, id or key. It stays unconsumed until it ends, so it can be read again as prose."""

    then: Gap
    """Reads on where whitespace after the word outlasts the limit."""

    def __init__(self, word: Word) -> None:
        self.word = word
        self.role = word.role
        self.escaped = word.spelling == "json"
        self.shape = re.compile(_SHAPES.get(word.spelling) or _SHAPES[word.role]).fullmatch

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect(edges, held, suffix)
        endings = re.escape("".join({text[-1] for text in edges}))
        self.waits = re.compile(f"[^{endings}]{{0,48}}").fullmatch

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        limit = position + MAX_WORD
        if limit > end:
            limit = end
        known = position
        if not self.escaped:
            for odd in machine.odd_words(self.role):
                if text.startswith(odd, position, limit):
                    known += len(odd)
                    break
                if end - position < len(odd) and odd.startswith(text[position:end]):
                    return ~position

        start, stop, edge = self.scanner.next(text, known, limit)
        while self.escaped and edge and _is_escaped(text, position, start):
            start, stop, edge = self.scanner.next(text, stop, limit)
        if self.shape(text, known, start):
            word = text[position:start]
            if edge:
                if machine.word(self.word, self._decoded(word, text[start])):
                    return machine.take(edge, text, position, stop if edge.consumes else start)
            elif limit < position + MAX_WORD:
                return ~position
            elif word[-64:].isspace() and not self.escaped and machine.word(self.word, word):
                machine.raw.append(word)
                machine.state = self.then
                return start
        machine.fail(text[position])
        return position

    def _decoded(self, word: str, closer: str) -> str:
        if self.escaped and "\\" in word:
            reader = literal.read_whole(closer + word + closer, JSON)
            return load("".join(reader.out)) if reader.expect == literal.DONE else word
        if self.word.spelling == "attribute" and "&" in word:
            return unescape(word)
        return word


def _is_escaped(text: str, start: int, position: int) -> bool:
    if text[position - 1] != "\\":
        return False
    before = text[start:position]
    return (len(before) - len(before.rstrip("\\"))) % 2 == 1


class RawValue(State):
    """A value that runs to its closer. The closer stays in doubt until the call goes on."""

    def __init__(self, node: Raw | Elements) -> None:
        self.node = node

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        entities = isinstance(self.node, Raw) and self.node.entities
        super().connect(edges, ENTITIES if entities else (), suffix)

    def enter(self, machine: Machine) -> None:
        machine.state = self
        machine.open_raw(self.node)

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        start, stop, edge = self.scanner.next(text, position, end)
        if start > position:
            machine.data(text[position:start])
        if edge is None:
            return ~start
        if edge.consumes:
            return self.close(machine, edge, text, start, stop)
        if text[start] > " " and machine.raw[-1][-1:] in " `":
            # A tag in mid-sentence is being talked about. It does not show a missing closer.
            machine.data(text[start])
            return start + 1
        return self.close(machine, edge, text, start, start)

    def close(self, machine: Machine, edge: Edge, text: str, start: int, stop: int) -> int:
        return machine.close_in_doubt(self, edge, text, start, stop)


class ElementsValue(RawValue):
    """A raw value that ends at the first closing tag that nothing inside it has opened."""

    node: Elements

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect({self.node.prefix: next(iter(edges.values())), **edges}, held, suffix)

    def enter(self, machine: Machine) -> None:
        machine.depth = 0
        super().enter(machine)

    def close(self, machine: Machine, edge: Edge, text: str, start: int, stop: int) -> int:
        opens = stop - start == len(self.node.prefix)
        if not opens and machine.depth == 0:
            return super().close(machine, edge, text, start, stop)
        machine.depth += 1 if opens else -1
        machine.data(text[start:stop])
        return stop


class LiteralValue(State):
    """A value that shows its own end."""

    then: Gap
    id_may_follow = False

    def __init__(self, node: Literal | None) -> None:
        self.packed = node is None
        self.dialect: Dialect = node.dialect if node else JSON
        self.is_json = self.dialect.quote == '"' and not self.dialect.python

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect({}, (), "")

    def enter(self, machine: Machine) -> None:
        machine.state = self
        machine.reader = None
        machine.open_literal(self)

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        if (reader := machine.reader) is None:
            if self.is_json and machine.may_scan and end - position > 32:
                # A shortcut: valid JSON passes through the reader unchanged.
                start = _SPACE(text, position, end).end()
                stop = value_end(text, start)
                if stop is not None and stop < end and text[stop] in ",}) \n":
                    machine.raw.append(text[position:stop])
                    machine.literal(text[start:stop])
                    machine.close_literal(self, repaired=False)
                    return stop
                machine.may_scan = False
            reader = machine.reader = literal.LiteralReader(self.dialect)

        stop = reader.read(text, position, end)
        machine.raw.append(text[position:stop])
        if reader.out:
            machine.literal("".join(reader.out))
            reader.out.clear()
        if reader.expect < literal.DONE:
            if reader.quote and reader.run:
                machine.open_json_lane(reader.quote[0])
            return ~stop
        if reader.expect == literal.DONE:
            machine.close_literal(self, reader.repaired)
        else:
            machine.fail()
        return stop
