"""Names, ids and keys."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolwire.codecs import literal
from toolwire.codecs.jsontext import encodable, load
from toolwire.codecs.typed import unescape
from toolwire.events import Note
from toolwire.parsing.states.base import State
from toolwire.syntax import JSON, Word

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine
    from toolwire.parsing.states.gap import Gap

MAX_WORD = 1024
"""Characters of a name, id or key."""

# What a word may hold, unless the request declares it, by its spelling or else its role.
# Each pattern also matches every prefix of what it matches.
_NAME = r"\s*+[\w.:/@$+-]*+\s*+"
_KEY = r"\s*+[^<\n]*+(?:<[^<>\n]*+)?\s*+"
_SHAPES = {
    "json": r"[^\n]*+",
    "attribute": r"[^\n]*+",
    "bare": r"""\s*+[^<\n"'(){}\[\],]*+\s*+""",
    "key": _KEY,
    "key again": _KEY,
    "header": r"[^\n]{0,64}+\s*+",
    "stray": r"(?![`'\"])[^<\]]*+",
}


class WordState(State):
    """A word stays unconsumed until it ends, so that it can be read again as something else."""

    __slots__ = ("escaped", "role", "shape", "then", "word")

    then: Gap
    """Reads on where the whitespace after the word outlasts the limit."""

    def __init__(self, word: Word) -> None:
        self.word = word
        self.role = word.role
        self.escaped = word.spelling == "json"
        self.shape = _SHAPES.get(word.spelling) or _SHAPES.get(word.role, _NAME)

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        if (reached := machine.stride(text, position, end)) is not None:
            return reached
        horizon = position + MAX_WORD + self.scanner.longest + 1
        limit = min(end, horizon)
        declared = position
        for odd in self._odd_words(machine):
            if text.startswith(odd, position, limit):
                declared += len(odd)
                break
            if end - position < len(odd) and odd.startswith(text[position:end]):
                return ~position

        start, stop, edge = self.scanner.next(text, declared, limit)
        while self.escaped and edge and _is_escaped(text[position:start]):
            start, stop, edge = self.scanner.next(text, stop, limit)
        word = text[position:start]
        if len(word.strip()) <= MAX_WORD and re.fullmatch(self.shape, word[declared - position :]):
            if edge:
                if self.accept(machine, self._decoded(word, text[start])):
                    return machine.take(edge, text, position, stop if edge.consumes else start)
            elif limit < horizon:
                return ~position
            elif word[-64:].isspace() and not self.escaped and self.accept(machine, word):
                machine.raw.append(word)
                machine.state = self.then
                return start
        machine.fail(text[position])
        return position

    def _odd_words(self, machine: Machine) -> Sequence[str]:
        """The declared words that may hold part of a marker."""
        if self.word.spelling in ("json", "attribute"):
            return ()
        if self.role in ("key", "key again") and machine.call:
            return machine.call.signature.odd_keys
        return machine.offer.odd_names() if self.role in ("name", "name again") else ()

    def _decoded(self, word: str, closer: str) -> str:
        if self.escaped and "\\" in word:
            reader = literal.read_whole(closer + word + closer, JSON)
            return encodable(load("".join(reader.out))) if reader.expect == literal.DONE else word
        return unescape(word) if self.word.spelling == "attribute" else word

    def accept(self, machine: Machine, text: str) -> bool:
        """Takes the word, and returns whether it fits."""
        role, call = self.role, machine.call
        if self.word.spelling in ("plain", "bare") and text not in self._odd_words(machine):
            text = text.strip()
        if role == "stray" and text:
            machine.out.append(Note("stray", "text stands between the markers of the calls", text))
        if call is None:
            return True
        match role:
            case "name" | "named id":
                return call.set_name(self.word, text)
            case "id":
                call.set_id(text)
            case "header":
                call.header = text
            case "key":
                if not (text or self.escaped):
                    return False
                if doubt := machine.doubt:
                    repaired = len(machine.repairs) > doubt.repairs
                    if repaired and not call.expects(text):
                        return False
                    if not machine.confirm():
                        return False
                call.set_key(text)
            case "key again":
                if call.key is None:
                    call.set_key(text)
                return call.key == text
        return True


def _is_escaped(before: str) -> bool:
    return (len(before) - len(before.rstrip("\\"))) % 2 == 1
