"""The grammar of a whole turn: reasoning, then an answer, calls or both."""

from __future__ import annotations

from typing import Literal as OneOf

from toolwire.grammar import prose
from toolwire.grammar.calls import Calls
from toolwire.grammar.layout import CallBody, Fixed, Form, Loop, layout
from toolwire.grammar.tree import (
    NOTHING,
    Atom,
    Chars,
    Node,
    Prose,
    alt,
    joined,
    maybe,
    rep,
    rule,
    seq,
)
from toolwire.syntax import Format, nodes
from toolwire.syntax.nodes import written_options

Reasoning = OneOf["open", "possible", "past"]

_LEAD = Prose(Atom(rep(Chars.of(" \n"), 0, 4)))
"""Layout before a block. An engine hands over right after the reasoning closer."""


class Turn:
    def __init__(self, format: Format) -> None:
        self.format = format
        self.fixed = layout(format).fixed
        self.join = self.fixed((format.closer, format.opener))
        self.ending = self.fixed(format.ending)

    def spell(
        self, reasoning: Reasoning, calls: Calls, *, forced: bool, many: bool, answer: Node | None
    ) -> Node:
        """`answer` stands for the prose, where a response format is asked for."""
        format = self.format

        def reply(blank: bool) -> Node:
            if forced:
                return seq(_LEAD, self._only_calls(calls, many))
            if answer is not None:
                options = alt(
                    seq(self._content(answer), self.ending), self._only_calls(calls, many)
                )
                return seq(rep(Chars.of(" \n"), 0, 4), options)
            return self._free(calls, many, blank)

        # The prompt may hold the first opener.
        opener = maybe(_LEAD, self.fixed(format.opener)) if format.opener else ""
        if format.reasoning is None or reasoning == "past":
            return seq(opener, reply(True))
        # A call in the reasoning would count if nothing followed it, so something must.
        closer = seq(self.fixed(format.reasoning.closer), self.join)
        rest = seq(prose.reasoning(format), closer, rule(reply(False)))
        if reasoning == "open":
            return rest
        return seq(opener, alt(seq(_LEAD, self._opener(format.reasoning), rest), reply(True)))

    def _opener(self, block: nodes.Block) -> Node:
        return self.fixed(_trimmed(block.opener, str.rstrip))

    def _content(self, text: Node) -> Node:
        block = self.format.content
        opener = self._opener(block) if isinstance(text, Prose) else self.fixed(block.opener)
        return seq(opener, text, self.fixed(block.closer))

    def _calls(self, calls: Calls, many: bool, form: Form | None = None) -> Node:
        if not calls.tools:
            return NOTHING
        block = rule(calls.spell(form, many=many))
        return (
            joined(block, self.join)
            if many and not _repeats(form or layout(self.format).calls)
            else block
        )

    def _only_calls(self, calls: Calls, many: bool) -> Node:
        empty = self._content("") if self.format.content.always else ""
        return seq(empty, self._calls(calls, many), self.ending)

    def _free(self, calls: Calls, many: bool, blank: bool) -> Node:
        format, block = self.format, self.format.content
        text = prose.content(format, blank=blank or block.always)
        later = layout(format).form(_after_prose(format.calls))
        if format.opener or self._opener(block) != "" or block.closer != () or format.ending != ():
            then = alt(
                seq(self.join, self.fixed(format.separator), self._calls(calls, many, later)), ""
            )
            content = seq(_LEAD, self._content(text), then, self.ending)
            more = rep(seq(_LEAD, self._content(text), self.join)) if format.opener else ""
            return alt(seq(more, content), seq(_LEAD, self._only_calls(calls, many)))

        before = prose.content(format, blank=True)
        leading = NOTHING if later == layout(format).calls else seq(_LEAD, self._calls(calls, many))
        if not later or not calls.tools:
            return alt(text, leading)
        if not many or (block := _separable(later)) is None or leading is not NOTHING:
            return alt(text, leading, seq(before, self._calls(calls, many, later)))
        between = prose.content(format, blank=True, after_calls=True)
        one = rule(calls.spell(block, many=True))
        return alt(text, seq(before, one, rep(seq(between, one)), between))


def _trimmed(node: nodes.Node, trim: "type[str] | object") -> nodes.Node:
    """`node` without the layout at its end, which the text after it takes in."""
    match node:
        case str():
            return node.rstrip()
        case tuple():
            written = [
                part
                for part in node
                if nodes.fixed_text(part)
                or isinstance(part, nodes.Choice)
                and any(map(nodes.fixed_text, written_options(part)))
            ]
            return (*written[:-1], *[_trimmed(last, trim) for last in written[-1:]])
        case nodes.Choice():
            return nodes.Choice(tuple(_trimmed(option, trim) for option in written_options(node)))
    return node


def _after_prose(node: nodes.Node) -> nodes.Node:
    """The calls that may follow prose."""
    if isinstance(node, nodes.Unmarked) and not node.after_prose:
        return nodes.Choice(())
    if isinstance(node, nodes.Choice):
        kept = [option for option in written_options(node) if _after_prose(option) == option]
        return node if len(kept) == len(written_options(node)) else nodes.Choice(tuple(kept))
    return node


def _repeats(form: Form) -> bool:
    return all(any(isinstance(piece, Loop) for piece in pieces) for pieces in form)


def _separable(form: Form) -> Form | None:
    """The calls as blocks that prose may stand between, if each shows its own end."""
    blocks: Form = []
    for pieces in form:
        solid = [
            piece for piece in pieces if not (isinstance(piece, Fixed) and _is_layout(piece.node))
        ]
        if isinstance(solid[-1], Loop):
            if len(solid) > 1 or not _is_layout(solid[-1].between):
                return None
            blocks += solid[-1].body
        else:
            blocks.append(pieces)
    return blocks


def _is_layout(node: Node) -> bool:
    from toolwire.grammar.automata import nullable

    return nullable(node)
