"""Prints a tree as an xgrammar structural tag, which holds one grammar in xgrammar's EBNF.

xgrammar compiles a mask for each state of each rule. A state that most tokens can start in costs
a pass over the vocabulary, and what is special here avoids such states.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from toolwire.grammar import texts
from toolwire.grammar.automata import automaton
from toolwire.grammar.ebnf import Printer, character_class, quoted
from toolwire.grammar.texts import Product, Residue
from toolwire.grammar.tree import ANYTHING, Chars, Node, Text, shortest_stops, without

_LETTERS = [Chars.of(letters) for letters in ("abc", "defg", "hijkl", "mnop", "qrst", "uvwxyz")]
_BANDS = [*_LETTERS, Chars.of(" "), Chars.spanning([(65, 90)]), Chars.spanning([(0x80, 0x10FFFF)])]
"""Together with the rest of ASCII, these split the vocabulary by first character."""


def to_structural_tag(root: Node) -> dict[str, Any]:
    return tag_of(_Xgrammar().print(root))


def tag_of(grammar: str) -> dict[str, Any]:
    return {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}


class _Xgrammar(Printer):
    def text(self, text: Text) -> str:
        name, new = self.name(("text", text))
        if not new:
            return name
        inside = super().text(text)
        if text.longest is None or (text.quoting and not text.strict):
            self.names["text", text] = inside
            return inside
        # xgrammar stretches a budget until the text can end.
        budget = text.longest - (texts.overshoot(automaton(text.language), text.longest) or 0)
        self.lines.append(f"{name}[max_chars={max(budget, 0)}] ::= {inside}")
        return name

    def context(self, text: Text) -> Hashable:
        return super().context(text), text.tail, text.followers

    def state(self, text: Text, states: Product, number: int, name: Callable[[int], str]) -> str:
        residue, accepts, edges = states[number]
        if not text.quoting and (excludes := _excludes(residue, text.stops)):
            return f"TagDispatch(excludes=({', '.join(map(quoted, excludes))},))"

        options = ['""'] * accepts
        for chars, target in edges:
            if target == number or target not in _hubs(states):
                options += self.steps(text, [(chars, name(target))])
            else:
                options += [self._band(text, band, name(target)) for band in _bands(chars)]
        return " | ".join(options) + self._lookahead(text)

    def _band(self, text: Text, band: Chars, target: str) -> str:
        """The states that lead to one hub share these rules, and so one pass."""
        name, new = self.name((band, target))
        if new:
            options = " | ".join(self.steps(text, [(band, target)]))
            self.lines.append(f"{name} ::= {options}{self._lookahead(text)}")
        return name

    def _lookahead(self, text: Text) -> str:
        """Tells the compiler what follows, so that fewer tokens are left to try at run time."""
        if not text.tail:
            return ""
        followers = " " + character_class(Chars.of(text.followers)) if text.followers else ""
        return f" (={quoted(text.tail)}{followers})"


def _excludes(residue: Residue, stops: tuple[str, ...]) -> tuple[str, ...]:
    """What the rest of a text may not hold, if that is all there is to say about it."""
    if residue.language != ANYTHING or not stops:
        return ()
    if residue.progress == 0:
        return stops
    # One character into a stop, its remainder is ruled out everywhere and not only here.
    for chars, progress in automaton(without(*residue.stops))[0].edges:
        if progress == residue.progress:
            return shortest_stops([*stops, *(stop[1:] for stop in stops if stop[0] in chars)])
    return ()


@lru_cache(512)
def _hubs(states: Product) -> frozenset[int]:
    """The states that several others lead to on most characters."""
    wide = [
        to
        for at, state in enumerate(states)
        for chars, to in state.edges
        if to != at and _is_wide(chars)
    ]
    return frozenset(target for target in set(wide) if wide.count(target) > 2)


def _is_wide(chars: Chars) -> bool:
    return sum(bool(chars & band) for band in _LETTERS) > 3


@lru_cache(1024)
def _bands(chars: Chars) -> list[Chars]:
    if not _is_wide(chars):
        return [chars]
    rest = chars
    for band in _BANDS:
        rest -= band
    return [part for part in (*(chars & band for band in _BANDS), rest) if part]
