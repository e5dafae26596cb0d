"""Prints a tree as an xgrammar structural tag, which holds one grammar in xgrammar's EBNF.

xgrammar compiles a mask for each state of each rule, and a state that most tokens can start in
costs a pass over the vocabulary. A token that runs past the end of a rule is left to be tried at
run time. So what is special here either shares states, or keeps rules from ending inside a word.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from toolwire.grammar.languages import texts
from toolwire.grammar.languages.automata import Automaton, automaton, walk
from toolwire.grammar.printers.ebnf import Printer, character_class, negated_class, quoted
from toolwire.grammar.tree import ANYTHING, Alt, Atom, Chars, Node, Rep, Rule, Seq, Text, seq

_SPELLED_OUT = 8
_SHARED_LENGTH = 5
"""Fixed text of so many characters gets a rule, and so one set of states for all its uses."""


class _NeedsBudgets(Exception):
    pass


def to_xgrammar(root: Node) -> str:
    try:
        return _Xgrammar(budgets=False).print(root)
    except _NeedsBudgets:
        return _Xgrammar(budgets=True).print(root)


def tag_of(grammar: str) -> dict[str, Any]:
    return {"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}


class _Xgrammar(Printer):
    def __init__(self, *, budgets: bool) -> None:
        super().__init__()
        self._rules: dict[Node, Rule] = {}
        self.budgets = budgets
        """It uses `max_chars`, which counts any text. One use turns off xgrammar's shortcuts for
        the whole grammar, the counting of a class among them, so only a strict tool gets it."""

    def fixed(self, text: str) -> str:
        if len(text) < _SHARED_LENGTH or text.isalnum():
            return quoted(text)
        # xgrammar would copy a rule that refers to no other into each of its uses.
        shared = self._rule(text, lambda: f"{quoted(text[:-1])} {self.named('')}")
        return f"{shared} {quoted(text[-1])}"

    def body(self, node: Node) -> str:
        if type(node) is Rep and node.most and node.most <= _SPELLED_OUT:
            # xgrammar would make a rule of each repetition, and every state pays for every rule.
            item, counts = self.node(node.body) + " ", range(node.least, node.most + 1)
            return " | ".join((item * count).strip() or '""' for count in counts)
        return super().body(node)

    def sequence(self, parts: tuple[Node, ...]) -> str:
        """What follows a name or a key is one rule for all its uses, as far as they share it."""
        for at, word in enumerate(parts):
            if type(word) is Atom and type(word.body) is str:
                end = next((n for n in range(at + 1, len(parts)) if self._is_own(parts[n])), None)
                if type(after := seq(word.tail, *parts[at + 1 : end])) is Seq:
                    rest = parts[end:] if end else ()
                    before, word = parts[:at], Atom(word.body)
                    return super().sequence((*before, word, self._shared(after), *rest))
        return super().sequence(parts)

    def _is_own(self, node: Node) -> bool:
        if type(node) is Rule:
            return self.uses[node] < 2
        if type(node) is Seq:
            return any(map(self._is_own, node.parts))
        return not _is_fixed(node)

    def _shared(self, node: Node) -> Node:
        return self._rules.setdefault(node, Rule(node))

    def _rule(self, key: Hashable, body: Callable[[], str], options: str = "") -> str:
        name, new = self.name(("xgrammar", key))
        if new:
            self.lines.append(f"{name}{options} ::= {body()}")
        return name

    def text(self, text: Text) -> str:
        if not self.budgets:
            if text.strict and not text.is_run:
                raise _NeedsBudgets
            return super().text(text)
        if text.longest is None or not text.strict:
            return self.automaton(text)
        # xgrammar stretches a budget until its rule can end, so the tail stays outside.
        inside = self.automaton(replace(text, tail="", followers=text.tail[:1]))
        budget = text.longest - (texts.overshoot(automaton(text.language), text.longest) or 0)
        counted = self._rule((inside, budget), lambda: inside, f"[max_chars={max(budget, 0)}]")
        return f"{counted} {self.node(text.tail)}"

    def counted(self, chars: Chars, least: int, most: int | None, follower: str) -> str:
        """In just this form, xgrammar keeps a counter and one mask."""
        times = f"{{{least},{'' if most is None else most}}}"
        rest = f" {self.node(follower[1:])}" if follower[1:] else ""
        return f"{negated_class(chars)}{times} " * (most != 0) + quoted(follower[0]) + rest

    def writer(
        self, text: Text, states: Automaton, name: Callable[[int], str]
    ) -> Callable[[int], str]:
        hubs, lookahead = texts.hubs(states), _lookahead(text.followers)
        # xgrammar finds these quickly by itself, but only while it has its shortcuts.
        cuts = () if text.quoting or self.budgets else texts.cuts_of(text)
        again = text.again if text.again and text.again.mark in cuts else None
        if again and again.language != ANYTHING:
            cuts = ()
        tail = self.ending(text)

        def band(label: Hashable, chars: Chars, target: str) -> str:
            """The states that lead to one hub share these rules, and so one pass."""
            found, new = self.name((chars, target))
            if new:
                options = " | ".join(self.steps(text, label, [(chars, target)]))
                self.lines.append(f"{found} ::= {options}{lookahead}")
            return found

        def write(number: int) -> str:
            label, accepts, edges = states[number]
            if cuts and label.language == ANYTHING and label.progress == 0:
                if again:
                    trigger = f"({quoted(again.mark)}, {self.after_mark(text, again)})"
                    others = [cut for cut in cuts if cut != again.mark]
                    return _dispatch(f"{trigger}, loop_after_dispatch=false, ", others)
                excludes = _dispatch("", cuts)
                ways = [(cut, to) for cut in cuts if (to := walk(states, number, cut)) is not None]
                # Spelled out, these merge into one state, and each live state slows every mask.
                ends = [tail if text.again else quoted(text.tail)]
                ends += [f"{quoted(cut)} {name(to)}" for cut, to in ways]
                ending = self._rule(tuple(ends), lambda: " | ".join(ends))
                return f"{self._rule(cuts, lambda: excludes)} {ending}"
            options = [tail] * accepts
            for chars, to in edges:
                if (
                    not (accepts or text.again)
                    and to != number
                    and states[to].edges == edges
                    and texts.is_wide(chars)
                ):
                    # As a loop of its own, "one or more" takes xgrammar's shortcut for loops.
                    steps = self.steps(text, label, [(chars, name(number))])
                    options += steps + self.steps(text, label, [(chars, tail)] * states[to].accepts)
                elif to == number or to not in hubs:
                    options += self.steps(text, label, [(chars, name(to))])
                else:
                    options += [band(label, part, name(to)) for part in texts.bands(chars)]
            return " | ".join(options) + lookahead

        return write

    def escapes(self, text: Text, escapes: Node, target: str) -> str:
        def body() -> str:
            options = escapes.options if isinstance(escapes, Alt) else (escapes,)
            ends = [(self.node if isinstance(o, Chars) else self.named)(o) for o in options]
            return " | ".join(f"{end} {target}" for end in ends) + _lookahead(text.followers)

        return self._rule((escapes, target), body)


def _dispatch(triggers: str, excludes: Iterable[str]) -> str:
    return f"TagDispatch({triggers}excludes=({''.join(quoted(text) + ',' for text in excludes)}))"


def _is_fixed(node: Node) -> bool:
    return type(node) is str or (type(node) is Alt and all(type(o) is str for o in node.options))


@lru_cache
def _lookahead(followers: str) -> str:
    """Tells the compiler what follows, so that fewer tokens are left to try at run time."""
    return f" (={character_class(Chars.of(followers))})" if followers else ""
