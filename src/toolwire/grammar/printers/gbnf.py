"""Prints a tree in llama.cpp's GBNF."""

from __future__ import annotations

from math import isqrt
from typing import NamedTuple

from toolwire.grammar.languages import texts
from toolwire.grammar.languages.texts import Product
from toolwire.grammar.printers.ebnf import Printer
from toolwire.grammar.tree import Node, Text, shortest_stops

_MAX_BLOCK_STATES = 100


def to_gbnf(root: Node) -> str:
    return _Gbnf().print(root)


class _Stretch(NamedTuple):
    """From a state, exactly `length` characters to another, or at most that many to any end."""

    start: int
    length: int
    end: int | None = None


class _Gbnf(Printer):
    def text(self, text: Text) -> str:
        if text.longest is None:
            return super().text(text)
        stops = text.stops
        if text.longest > texts.MAX_UNROLLED and stops:
            if not text.strict:
                return super().text(text)
            stops = shortest_stops(stop[:4] for stop in stops)
        states = (
            texts.product(text.language, stops)[0] or texts.product(text.language, text.stops)[0]
        )
        return self._counted(text, states, text.longest)

    def _counted(self, text: Text, states: Product, longest: int) -> str:
        """A long text is counted in blocks of √n characters, which takes √n rules and not n."""
        if len(states) > _MAX_BLOCK_STATES:
            longest = min(longest, max(texts.MAX_UNROLLED, len(states)))
        block = isqrt(longest) if longest > max(texts.MAX_UNROLLED, len(states)) else longest + 1
        reach = _reach(states, block if block <= longest else 0)
        distance = _distances(states)
        context = text.language, self.context(text), len(states)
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
                options += self.steps(text, [(c, name(s)) for c, s in onward if possible(s)])
            self.lines.append(f"{rule} ::= {' | '.join(options)}")
        return first


def _reach(states: Product, most: int) -> list[list[set[int]]]:
    """By length and state, the states that so many characters lead to."""
    reach = [[{number} for number in range(len(states))]]
    for _ in range(most):
        reach.append([{end for _, to in state.edges for end in reach[-1][to]} for state in states])
    return reach


def _distances(states: Product) -> dict[int, int]:
    """The fewest characters from each state to an end."""
    sources: dict[int, list[int]] = {}
    for number, state in enumerate(states):
        for _, target in state.edges:
            sources.setdefault(target, []).append(number)
    reached = [number for number, state in enumerate(states) if state.accepts]
    distance = dict.fromkeys(reached, 0)
    for number in reached:
        for source in sources.get(number, ()):
            if source not in distance:
                distance[source] = distance[number] + 1
                reached.append(source)
    return distance
