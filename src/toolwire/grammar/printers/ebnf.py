"""What llama.cpp's GBNF and xgrammar's EBNF share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache

from toolwire.grammar.languages import quoting, texts
from toolwire.grammar.languages.texts import Product
from toolwire.grammar.printers import orders
from toolwire.grammar.tree import (
    NOTHING,
    Alt,
    Atom,
    Chars,
    Members,
    Node,
    Prose,
    Rep,
    Rule,
    Seq,
    Text,
    alt,
    rep,
    seq,
)

_BLOCK = 100
"""The most repetitions in one rule. llama.cpp refuses 2,000, and xgrammar slows down past 128."""

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), *range(0x7F, 0xA0), 0x2028, 0x2029)}
_ESCAPES |= {ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\"}


def quoted(text: str) -> str:
    return f'"{text}"' if text.isidentifier() else f'"{text.translate(_ESCAPES)}"'


@lru_cache(2048)
def character_class(chars: Chars) -> str:
    # xgrammar disregards what a negated class lists beyond ASCII.
    others = ~chars
    negated = bool(others) and others.ranges[-1][1] < 0x80
    ranges = (others if negated else chars).ranges
    inside = "".join("-".join(map(_member, dict.fromkeys(ends))) for ends in ranges)
    return f"[{'^' * negated}{inside}]"


def _member(code: int) -> str:
    if 32 <= code < 127 and chr(code) not in '\\[]^-"':
        return chr(code)
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


class Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Hashable, str] = {}
        self.pending: list[tuple[str, Node]] = []
        self.printed: dict[Node, str] = {}
        """How each node stands in a rule's body."""

    def print(self, root: Node) -> str:
        self.pending.append(("root", root))
        for name, node in self.pending:
            if type(node) is Members:
                self._members(name, node)
            elif type(node) is Alt:
                self.lines.append(f"{name} ::= {' | '.join(map(self.node, node.options))}")
            else:
                self.lines.append(f"{name} ::= {self.node(node)}")
        return "\n".join([*self.lines, ""])

    def name(self, key: Hashable) -> tuple[str, bool]:
        """The name of the rule for `key`, and whether that rule is still to be written."""
        if (name := self.names.get(key)) is not None:
            return name, False
        name = self.names[key] = f"r{len(self.names)}"
        return name, True

    def named(self, node: Node) -> str:
        if (name := self.names.get(node)) is None:
            name = self.names[node] = f"r{len(self.names)}"
            self.pending.append((name, node.body if type(node) is Rule else node))
        return name

    def node(self, node: Node) -> str:
        known = self.printed.get
        if type(node) is Seq:
            return " ".join([known(part) or self.node(part) for part in node.parts])
        if type(node) is Atom:
            text = quoted(node.body) if type(node.body) is str else self._word(node.body)
            return f"{text} {known(node.tail) or self.node(node.tail)}" if node.tail else text
        if type(node) is str:
            text = self.fixed(node)
        elif type(node) is Chars:
            text = character_class(node)
        elif type(node) is Rep:
            text = self._repeated(node)
        elif type(node) is Prose:
            text = self.node(node.body)
        elif type(node) is Text:
            text = self.text(node)
        else:
            text = self.named(node)
        self.printed[node] = text
        return text

    def fixed(self, text: str) -> str:
        return quoted(text)

    def _word(self, body: Node) -> str:
        if type(body) is not Alt or set(map(type, body.options)) != {str}:
            return self.node(body)
        name, new = self.name(body)
        if new:
            self.lines.append(f"{name} ::= {' | '.join(map(quoted, map(str, body.options)))}")
        return name

    def _repeated(self, node: Rep) -> str:
        body, least, most = node.body, node.least, node.most
        if max(least, most or 0) <= _BLOCK:
            item = self.node(body) if type(body) is Chars else self.named(body)
            if (least, most) == (0, None):
                return item + "*"
            return f"{item}{{{least},{'' if most is None else most}}}"
        block = Rep(body, _BLOCK, _BLOCK)
        rest = rep(body, max(least - _BLOCK, 0), most and most - _BLOCK)
        return self.named(alt(rep(body, least, _BLOCK - 1), seq(block, rest)))

    def _members(self, name: str, members: Members) -> None:
        declared = list(map(self.named, members.declared))
        extra = "" if members.extra is NOTHING else self.named(members.extra)
        between = "" if members.between == "" else self.named(members.between)
        self.lines += orders.rules(members, name, " ::= ", declared, extra, between)

    def text(self, text: Text) -> str:
        """A text and its tail: a rule for each state of its automaton."""
        states, _ = texts.product(text.language, text.stops)
        context = self.context(text)
        unwritten: list[tuple[str, int]] = []
        names: dict[int, str] = {}

        def state(number: int) -> str:
            if number not in names:
                names[number], new = self.name((states[number].label, context))
                if new:
                    unwritten.append((names[number], number))
            return names[number]

        start = state(0)
        for name, number in unwritten:
            self.lines.append(f"{name} ::= {self.state(text, states, number, state)}")
        return start

    def context(self, text: Text) -> Hashable:
        """What a state's rule depends on besides its label. Texts share the rules that they can."""
        return text.stops, text.tail, text.quoting, quoting.is_free(text), text.followers

    def state(self, text: Text, states: Product, number: int, name: Callable[[int], str]) -> str:
        edges = [(chars, name(target)) for chars, target in states[number].edges]
        return " | ".join([self.node(text.tail)] * states[number].accepts + self.steps(text, edges))

    def steps(self, text: Text, edges: Iterable[tuple[Chars, str]]) -> list[str]:
        """An option for each character as it is written, followed by a rule."""
        options = []
        for chars, target in edges:
            plain, escapes = quoting.split(chars, text.quoting, quoting.is_free(text))
            if plain:
                options.append(f"{character_class(plain)} {target}")
            if escapes is not NOTHING:
                options.append(f'"\\\\" {self.escapes(text, escapes, target)}')
        return options

    def escapes(self, text: Text, escapes: Node, target: str) -> str:
        return f"{self.named(escapes)} {target}"
