"""Prints a tree in llama.cpp's GBNF."""

from __future__ import annotations

from math import isqrt
from typing import NamedTuple

from toolwire.grammar.languages import texts
from toolwire.grammar.languages.automata import Automaton, distances
from toolwire.grammar.printers.ebnf import Printer
from toolwire.grammar.tree import Chars, Node, Text

_MAX_INLINE = 16
"""Ranges of a class that is written out in each rule."""
_MAX_UNROLLED = 2000
"""Rules for a text that is counted one character at a time."""


def to_gbnf(root: Node) -> str:
    return _Gbnf().print(root)


class _Stretch(NamedTuple):
    """From a state, exactly `length` characters to another, or at most that many to any end."""

    start: int
    length: int
    end: int | None = None


class _Gbnf(Printer):
    def text(self, text: Text) -> str:
        if text.longest is None or text.is_run or not text.strict:
            return super().text(text)
        longest, states = text.longest, texts.states_of(text)
        if longest * len(states) <= _MAX_UNROLLED:
            return self._counted(text, states, longest, longest + 1)
        coarse = texts.states_of(texts.coarse(text, texts.COUNTING_WATCH))
        fits = coarse and distances(coarse)[0] <= longest
        return self._counted(text, coarse if fits else states, longest, isqrt(longest))

    def one_of(self, chars: Chars) -> str:
        return self.named(chars) if len(chars.ranges) > _MAX_INLINE else super().one_of(chars)

    def _counted(self, text: Text, states: Automaton, longest: int, block: int) -> str:
        """A long text is counted in blocks of √n characters, which takes √n rules and not n."""
        reach = _reach(states, block if block <= longest else 0)
        distance = distances(states)
        context = states[0].label, text.tail, text.quoting
        unwritten: list[tuple[str, _Stretch]] = []

        def possible(stretch: _Stretch) -> bool:
            start, length, end = stretch
            if end is None or length < 0:
                return distance[start] <= length
            return end in reach[length][start]

        def name(stretch: _Stretch) -> str:
            # Texts that differ only in length share the rules that do not depend on the block.
            found, new = self.name((stretch, context, block if stretch.length >= block else None))
            if new:
                unwritten.append((found, stretch))
            return found

        first = name(_Stretch(0, longest))
        for rule, (start, length, end) in unwritten:
            if end is None and length >= block:
                short = _Stretch(start, block - 1)
                options = [name(short)] if possible(short) else []
                for middle in sorted(reach[block][start]):
                    if possible(rest := _Stretch(middle, length - block)):
                        options.append(f"{name(_Stretch(start, block, middle))} {name(rest)}")
            else:
                onward = [
                    (chars, _Stretch(to, length - 1, end)) for chars, to in states[start].edges
                ]
                ending = self.node(text.tail if end is None else "")
                options = [ending] * (states[start].accepts if end is None else length == 0)
                options += self.steps(text, None, [(c, name(s)) for c, s in onward if possible(s)])
            self.lines.append(f"{rule} ::= {' | '.join(options)}")
        return first


def _reach(states: Automaton, most: int) -> list[list[set[int]]]:
    """By length and state, the states that so many characters lead to."""
    reach = [[{number} for number in range(len(states))]]
    for _ in range(most):
        reach.append([{end for _, to in state.edges for end in reach[-1][to]} for state in states])
    return reach
