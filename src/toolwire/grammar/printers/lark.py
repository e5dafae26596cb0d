"""Prints a tree in llguidance's Lark."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from numbers import Integral

from msgspec.structs import replace

from toolwire.grammar.languages import quoting, texts
from toolwire.grammar.printers import orders
from toolwire.grammar.tree import (
    ANY,
    ANYTHING,
    NOTHING,
    SPACE,
    Alt,
    And,
    Atom,
    Chars,
    Markup,
    Members,
    Node,
    Not,
    Prose,
    Quoting,
    Rep,
    Rule,
    Seq,
    Text,
    alt,
    both,
    census,
    rep,
    seq,
    words,
)
from toolwire.mistakes import expect, strings

_PARAMETER_BITS = 64
_MAX_OPTIONS = 800
"""llguidance fails in mid-reply where it would follow 2,000 at once."""
_ANY_BYTES = r"~/[^\s\S]/"
"""llguidance sees at once that the complement of this is empty. Of `(?s:.*)` it has to prove it,
and gives up beside a length."""
_TOKEN_NAME = re.compile(r"<[^<>\s]+>").fullmatch
_FIXED = re.compile("\0([0-9]+)\0")

References = tuple[tuple[str, str], ...]
"""Each special token that is part of a marker, and how a rule refers to it."""


def to_lark(root: Node, references: References) -> str:
    return _Printer(dict(references)).print(root)


def token_references(
    tokens: Iterable[str] | Mapping[str, int], markers: Iterable[str]
) -> References:
    text, references = "\0".join(markers), {}
    for token in strings("special_tokens", tokens):
        if token.strip() and token in text:
            reference = token
            if isinstance(tokens, Mapping):
                expect(f"special_tokens[{token!r}]", tokens[token], Integral, "a token's id")
                reference = f"<[{tokens[token]}]>"
            if _TOKEN_NAME(reference):
                references[token] = reference
    return tuple(references.items())


class _Printer:
    def __init__(self, references: dict[str, str]) -> None:
        self.references = references
        longest_first = sorted(references, key=len, reverse=True)
        self.split = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})").split
        self.lines: list[str] = []
        self.names: dict[Node, str] = {}
        self.pending: list[tuple[str, Node]] = []
        self.terminals: dict[str, str] = {}
        self.fixed: dict[str, int] = {}
        self.pieces: dict[Node, str] = {}
        self.share = 1

    def print(self, root: Node) -> str:
        self.pending.append(("start", root))
        _, objects = census(root)
        self.share = orders.Shares.among(m for m in objects if not _has_parameter(m)).order
        for name, node in self.pending:
            if isinstance(node, Members) and len(node.declared) > _PARAMETER_BITS:
                node = orders.loosened(node) if orders.may_loosen(node) else node
            if isinstance(node, Members):
                self._members(name, node)
            else:
                self.lines.append(f"{name}: {self._options(node)}")
        pieces = _prefix_free(self.fixed)
        spelled = [" ".join(map(_quoted, pieces[text])) for text in self.fixed]
        rules = _FIXED.sub(lambda match: spelled[int(match[1])], "\n".join(self.lines))
        terminals = [f"{name}: {body}" for body, name in self.terminals.items()]
        return "\n".join(["%llguidance {}", rules, *terminals, ""])

    def _named(self, node: Node) -> str:
        if (name := self.names.get(node)) is None:
            name = self.names[node] = f"r{len(self.names)}"
            self.pending.append((name, node.body if isinstance(node, Rule) else node))
        return name

    def _options(self, node: Node) -> str:
        options = _by_initial(node.options) if isinstance(node, Alt) else [node]
        return " | ".join(map(self._node, options))

    def _node(self, node: Node) -> str:
        match node:
            case str():
                return self._fixed(node) or '""'
            case Chars():
                return self._terminal(f"/{_class(node)}/")
            case Seq(parts):
                for at, part in enumerate(parts):
                    if isinstance(part, Prose):
                        ended = self._prose(part, seq(*parts[at + 1 :]))
                        return " ".join([*map(self._node, parts[:at]), ended])
                return " ".join(map(self._node, parts))
            case Prose():
                return self._prose(node, "")
            case Rep(body, least, most):
                return self._named(body) + _quantifier(least, most)
            case Text() if node.markup and node.longest is None and _is_long_text(node):
                return self._with_markup(node, node.markup)
            case Atom(_, tail) | Text(_, _, tail):
                before, *after = self.split(tail)
                lexeme = self._lexeme(node, before)
                return f"{lexeme} {self._fixed(''.join(after))}".strip() or '""'
        return self._named(node)

    def _fixed(self, text: str) -> str:
        """Special tokens, and placeholders for the text between them."""
        parts = []
        for at, part in enumerate(self.split(text)):
            if at % 2:
                parts.append(self.references[part])
            elif part:
                parts.append(f"\0{self.fixed.setdefault(part, len(self.fixed))}\0")
        return " ".join(parts)

    def _terminal(self, body: str) -> str:
        return self.terminals.setdefault(body, f"T{len(self.terminals)}")

    def _lexeme(self, node: Node, tail: Node) -> str:
        match node:
            case Atom(str() as word) if isinstance(tail, str):
                return word + tail and _quoted(word + tail)
            case Atom(body):
                own = _expression(body, None, False)
            case Text() if again := node.again:
                first = replace(node, again=None)
                quote = alt(again.quote, seq(rep(again.stray), "\n") if again.stray else NOTHING)
                more = seq(again.mark, quote, replace(first, language=again.language))
                own = self._piece(seq(first, rep(more)))
            case Text(language, stops, _, how, longest):
                free = quoting.is_free(node)
                own = _expression(_at_most(language, longest), how, free)
                if node.unlike != NOTHING:
                    own += f" & ~({_expression(node.unlike, how, False)})"
                if stops:
                    own += _lacking(words(stops))
                if markup := node.markup:
                    # The lexer looks one character past a closer, and no further.
                    onward = Chars.of("\n" + "".join(each[0] for each in markup.followers))
                    closer = words(markup.closers)
                    spaced = seq(closer, rep(SPACE), words(markup.followers))
                    own += _lacking(alt(seq(closer, onward), spaced))
                    own += f" & ~({_ANY_BYTES} {_expression(closer, None, False)})"
            case Rule():
                return self._lexeme(node.body, tail)
            case Seq(parts):
                own = " ".join(map(self._piece, parts))
            case Alt(options):
                own = " | ".join(map(self._piece, options))
            case Rep(body, least, most):
                own = self._piece(body) + _quantifier(least, most)
            case _:
                own = _expression(node, None, False)
        own = self._terminal(own)
        return own if tail == "" else self._terminal(f"{own} {_expression(tail, None, False)}")

    def _piece(self, node: Node) -> str:
        """Part of a lexeme."""
        if (name := self.pieces.get(node)) is None:
            name = self.pieces[node] = self._lexeme(node, node.tail if type(node) is Text else "")
        return name

    def _with_markup(self, text: Text, markup: Markup) -> str:
        """A raw string, in lexemes that end at each closer once it has held an opener.

        There the call's next tag ends it, even in an ordinary tool, because a lexer cannot follow
        both readings of the same text. A closer that is a special token always ends it.
        """
        before, *after = self.split(text.tail)
        ending = self._fixed("".join(after))
        closers, openers = words(markup.closers), words(markup.openers)
        plain = self._lexeme(replace(text, stops=(*text.stops, *markup.closers), markup=None), "")
        tokens = [token for token in self.references if not any(token in s for s in text.stops)]
        inner = [self.references[token] for token in tokens if token not in text.tail]
        # A strict value keeps to text, in which the stops can be watched for.
        held = f"({plain} ({' | '.join(inner)}))* " if inner and not markup.strict else ""
        if after:
            return f"{held}{self._lexeme(text, before)} {ending}"

        ends = _expression(seq(closers, rep("\n", 0, 2)), None, False)
        holding = self._terminal(f"{_ANY_BYTES} {_expression(openers, None, False)} {_ANY_BYTES}")
        opened = self._terminal(f"({plain} & {holding}) {ends}")
        further = self._lexeme(Text(ANYTHING, (*text.stops, *markup.closers)), "")
        follower = _expression(seq(rep(SPACE), words(markup.followers)), None, False)
        more = self._terminal(f"({further} {ends}) & ~({follower} {_ANY_BYTES})")
        unopened = self._lexeme(replace(text, stops=(*text.stops, *markup.openers)), before)
        return f"{held}({unopened} | {opened} {more}*)"

    def _prose(self, prose: Prose, rest: Node) -> str:
        """Prose is one lexeme with as much of what follows as shows that it has ended."""
        heads: dict[Node, list[Node]] = {}
        for head, onward, _ in self._heads(rest, prose.ends):
            heads.setdefault(onward, []).append(head)
        options = []
        for onward, found in heads.items():
            lexeme = self._lexeme(prose.body, alt(*found))
            options.append(lexeme if onward == "" else f"{lexeme} {self._named(onward)}")
        printed = options[0] if len(options) == 1 else f"({' | '.join(options)})"
        quoted = [
            reference
            for token, reference in self.references.items()
            if any(token in marker for marker in prose.markers)
            and token not in "\0".join(prose.ends)
        ]
        earlier = [f"{self._lexeme(prose.body, '')} ({' | '.join(quoted)})"] if quoted else []
        if tokens := " | ".join(self.references.values()):
            for quote in prose.quotes:
                inside = self._piece(quote.inside)
                opening = self._piece(seq(quote.before, quote.inside))
                closing = self._piece(seq(quote.inside, quote.closer))
                earlier.append(f"{opening} ({tokens}) ({inside} ({tokens}))* {closing}")
        return f"({' | '.join(earlier)})* {printed}" if earlier else printed

    def _heads(self, node: Node, ends: tuple[str, ...]) -> Iterator[tuple[Node, Node, bool]]:
        """Each way to split `node` after one of `ends` or its first word, and if it has one."""
        match node:
            case str():
                cuts = [node.index(end) + len(end) for end in ends if end in node]
                before, *special = self.split(node)
                at = min([len(before), *cuts])
                yield node[:at], node[at:], bool(cuts or special) or any(map(str.isalnum, node))
            case Atom(body, tail):
                before, *after = self.split(tail)
                yield seq(body, before), "".join(after), bool(tail)
            case Rule():
                yield from self._heads(node.body, ends)
            case Alt(options):
                for option in options:
                    yield from self._heads(option, ends)
            case Rep(body, least, most):
                rest = rep(body, max(least - 1, 0), most and most - 1)
                if most is None:
                    for head, onward, _ in self._heads(body, ends):
                        yield head, seq(onward, rest), True
                else:
                    yield from self._heads(seq(body, rest), ends)
                if not least:
                    yield "", "", False
            case Seq((first, *others)):
                rest, unfinished = seq(*others), []
                for head, onward, done in self._heads(first, ends):
                    if done:
                        yield head, seq(onward, rest), True
                    else:
                        unfinished.append(head)
                for head, onward, done in self._heads(rest, ends) if unfinished else ():
                    yield seq(alt(*unfinished), head), onward, done
            case _:
                yield "", node, True

    def _members(self, name: str, members: Members) -> None:
        declared = [self._named(member) for member in members.declared]
        extra = self._named(members.extra) if members.extra is not NOTHING else ""
        between = "" if members.between == "" else self._node(members.between)
        if not _has_parameter(members):
            plans = orders.plans(members, self.share)
            self.lines += orders.rules(plans, name, ": ", between, extra, *declared)
            return

        def options(before: str) -> list[str]:
            found = [
                f"{before} {member} {name}_more::set_bit({at}) %if bit_clear({at})"
                for at, member in enumerate(declared)
            ]
            return found + [f"{before} {extra} {name}_more::_"] * bool(extra)

        needed = [f"bit_set({at})" for at in range(len(declared)) if members.required >> at & 1]
        first = options("") + ['""'] * (not needed and not members.least)
        more = [*options(between), f'"" %if {_all(needed)}' if needed else '""']
        self.lines.append(f"{name}: {name}_first::0x0")
        for suffix, found in (("first", first), ("more", more)):
            self.lines.append(f"{name}_{suffix}::_: " + "\n  | ".join(map(str.strip, found)))


def _lacking(found: Node) -> str:
    return f" & ~({_ANY_BYTES} {_expression(found, None, False)} {_ANY_BYTES})"


def _is_long_text(text: Text) -> bool:
    """Whether all that it demands is of its first character, so that it can be cut in pieces."""
    return text.language in (ANYTHING, rep(ANY, 1)) and text.unlike == NOTHING


def _by_initial(options: tuple[Node, ...]) -> list[Node]:
    """Many options that start with words, in groups by the words' first characters."""
    if len(options) <= _MAX_OPTIONS:
        return list(options)
    groups: dict[str, list[Node]] = {}
    others = []
    for option in options:
        match option:
            case Seq((Atom(str(word), tail), *rest)) if word:
                groups.setdefault(word[0], []).append(seq(Atom(word[1:], tail), *rest))
            case _:
                others.append(option)
    return others + [seq(Atom(initial), Rule(alt(*rest))) for initial, rest in groups.items()]


def _at_most(language: Node, longest: int | None) -> Node:
    if longest is None or not (found := texts.split_run(language)):
        return both(language, rep(ANY, 0, longest))
    head, length, repeat = found
    return seq(*head, rep(repeat.body, repeat.least, min(longest - length, repeat.most or longest)))


def _has_parameter(members: Members) -> bool:
    """Whether one rule can hold the keys that are written in its parameter."""
    bounded = members.most is not None or members.least > 1
    return len(members.declared) <= _PARAMETER_BITS and not (bounded or members.crowded)


def _all(conditions: list[str]) -> str:
    half = len(conditions) // 2
    return f"and({_all(conditions[:half])}, {_all(conditions[half:])})" if half else conditions[0]


def _prefix_free(texts: Iterable[str]) -> dict[str, list[str]]:
    """Cuts texts into pieces of which none begins another, so the lexer never has to guess."""
    cut = {text: [text] for text in texts}
    while True:
        pieces = sorted({piece for found in cut.values() for piece in found})
        longer = {b: a for a, b in pairwise(pieces) if b.startswith(a)}
        if not longer:
            return cut
        for text, found in cut.items():
            halves = [(longer[p], p[len(longer[p]) :]) if p in longer else (p,) for p in found]
            cut[text] = [half for both_halves in halves for half in both_halves]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _quantifier(least: int, most: int | None) -> str:
    signs = {(0, None): "*", (1, None): "+", (0, 1): "?"}
    return signs.get((least, most)) or f"{{{least},{'' if most is None else most}}}"


@lru_cache(1024)
def _expression(node: Node, how: Quoting | None, free: bool) -> str:
    """A terminal's body. Only there, and not in a regex, can languages be intersected."""
    if (regex := _regex(node, how, free)) is not None:
        return f"/{regex}/" if regex else '""'
    match node:
        case Not(body):
            return f"({_expression(ANYTHING, how, free)} & ~({_ruled_out(body, how)}))"
        case Seq(parts) | Alt(parts) | And(parts):
            sign = {Seq: " ", Alt: " | ", And: " & "}[type(node)]
            return f"({sign.join(_expression(part, how, free) for part in parts)})"
    raise TypeError(f"{node!r} is not regular")


def _ruled_out(node: Node, how: Quoting | None) -> str:
    match node:
        case Alt(options):
            return " | ".join(_ruled_out(option, how) for option in options)
        case Seq((*parts, last)) if last == ANYTHING:
            return f"{_expression(seq(*parts), how, False)} {_ANY_BYTES}"
    return _expression(node, how, False)


def _regex(node: Node, how: Quoting | None, free: bool) -> str | None:
    match node:
        case str():
            return "".join(map(_character, quoting.escaped(node, how)))
        case Chars():
            plain, escapes = quoting.split(node, how, free)
            if escapes is NOTHING:
                return _class(plain)
            return f"(?:{_class(plain) + '|' if plain else ''}\\\\{_regex(escapes, None, False)})"
        case Rep(body, least, most):
            inside = _regex(body, how, free)
            return inside and (
                inside if isinstance(body, Chars | Alt) else f"(?:{inside})"
            ) + _quantifier(least, most)
        case Seq(parts) | Alt(parts):
            found = [regex for part in parts if (regex := _regex(part, how, free)) is not None]
            if len(found) == len(parts):
                return "".join(found) if isinstance(node, Seq) else f"(?:{'|'.join(found)})"
    return None


def _class(chars: Chars) -> str:
    negated = "\U0010ffff" in chars and chars != ANY
    if chars == ANY:
        return "(?s:.)"
    ranges = (~chars if negated else chars).ranges
    ends = [[_character(chr(code)) for code in dict.fromkeys(pair)] for pair in ranges]
    return f"[{'^' * negated}{''.join(map('-'.join, ends))}]"


def _character(char: str) -> str:
    if char in "\\.+*?()|[]{}^$#&-~":
        return "\\" + char
    return char if char.isprintable() and char != "/" else f"\\x{{{ord(char):x}}}"
