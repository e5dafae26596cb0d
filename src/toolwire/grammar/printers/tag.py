"""Prints a tree as an xgrammar structural tag, which holds one grammar in xgrammar's EBNF.

xgrammar compiles a mask for each state of each rule, and a state that most tokens can start in
costs a pass over the vocabulary. A token that runs past the end of a rule is left to be tried at
run time. So what is special here either shares states, or keeps rules from ending inside a word.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from toolwire.grammar.languages import texts
from toolwire.grammar.languages.automata import automaton
from toolwire.grammar.languages.texts import Product, Residue
from toolwire.grammar.printers.ebnf import Printer, character_class, quoted
from toolwire.grammar.tree import (
    ANYTHING,
    Alt,
    Chars,
    Node,
    Text,
    shortest_stops,
    without,
)

_SHARED_LENGTH = 5
"""Fixed text of so many characters gets a rule, and so one set of states for all its uses."""
_LETTERS = [Chars.of(letters) for letters in ("abc", "defg", "hijkl", "mnop", "qrst", "uvwxyz")]
_BANDS = [*_LETTERS, Chars.of(" "), Chars.spanning([(65, 90)]), Chars.spanning([(0x80, 0x10FFFF)])]
"""Together with the rest of ASCII, these split the vocabulary by first character."""


def to_xgrammar(root: Node) -> str:
    return _Xgrammar().print(root)


def tag_of(grammar: str) -> dict[str, Any]:
    return {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}


class _Xgrammar(Printer):
    def fixed(self, text: str) -> str:
        if len(text) < _SHARED_LENGTH or text.isalnum():
            return quoted(text)
        # xgrammar would copy a rule that refers to no other into each of its uses.
        shared = self._rule(text, lambda: f"{quoted(text[:-1])} {self.named('')}")
        return f"{shared} {quoted(text[-1])}"

    def _rule(self, key: Hashable, body: Callable[[], str], options: str = "") -> str:
        name, new = self.name(("xgrammar", key))
        if new:
            self.lines.append(f"{name}{options} ::= {body()}")
        return name

    def text(self, text: Text) -> str:
        if text.longest is None or (text.quoting and not text.strict):
            return super().text(text)
        # xgrammar stretches a budget until its rule can end, so the tail stays outside.
        inside = super().text(replace(text, tail="", followers=text.tail[:1]))
        budget = text.longest - (texts.overshoot(automaton(text.language), text.longest) or 0)
        counted = self._rule((inside, budget), lambda: inside, f"[max_chars={max(budget, 0)}]")
        return f"{counted} {self.node(text.tail)}"

    def state(self, text: Text, states: Product, number: int, name: Callable[[int], str]) -> str:
        residue, accepts, edges = states[number]
        if not text.quoting and (excludes := _excludes(residue, text.stops)):
            dispatch = f"TagDispatch(excludes=({', '.join(map(quoted, excludes))},))"
            return f"{self._rule(excludes, lambda: dispatch)} {quoted(text.tail)}"

        options, hubs = [self.node(text.tail)] * accepts, _hubs(text.language, text.stops)
        for chars, target in edges:
            if target == number or target not in hubs:
                options += self.steps(text, [(chars, name(target))])
            else:
                options += [self._band(text, band, name(target)) for band in _bands(chars)]
        return " | ".join(options) + _lookahead(text.followers)

    def _band(self, text: Text, band: Chars, target: str) -> str:
        """The states that lead to one hub share these rules, and so one pass."""
        name, new = self.name((band, target))
        if new:
            options = " | ".join(self.steps(text, [(band, target)]))
            self.lines.append(f"{name} ::= {options}{_lookahead(text.followers)}")
        return name

    def escapes(self, text: Text, escapes: Node, target: str) -> str:
        def body() -> str:
            options = escapes.options if isinstance(escapes, Alt) else (escapes,)
            ends = [(self.node if isinstance(o, Chars) else self.named)(o) for o in options]
            return " | ".join(f"{end} {target}" for end in ends) + _lookahead(text.followers)

        return self._rule((escapes, target), body)


@lru_cache
def _lookahead(followers: str) -> str:
    """Tells the compiler what follows, so that fewer tokens are left to try at run time."""
    return f" (={character_class(Chars.of(followers))})" if followers else ""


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
def _hubs(language: Node, stops: tuple[str, ...]) -> frozenset[int]:
    """The states that several others lead to on most characters."""
    states, _ = texts.product(language, stops)
    wide = Counter(
        target
        for number, state in enumerate(states)
        for chars, target in state.edges
        if target != number and len(_bands(chars)) > 1
    )
    return frozenset(target for target, count in wide.items() if count > 2)


@lru_cache(1024)
def _bands(chars: Chars) -> list[Chars]:
    if sum(bool(chars & band) for band in _LETTERS) <= 3:
        return [chars]
    rest = chars
    for band in _BANDS:
        rest -= band
    return [part for part in (*(chars & band for band in _BANDS), rest) if part]
