"""`constrain`: one request's grammar, in each notation."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any
from typing import Literal as OneOf

from toolwire.formats import resolve
from toolwire.grammar import prose
from toolwire.grammar.calls import Calls
from toolwire.grammar.codecs import Literals
from toolwire.grammar.fallback import calls_schema, xgrammar_holds_tags
from toolwire.grammar.gbnf import to_gbnf
from toolwire.grammar.lark import to_lark
from toolwire.grammar.request import answer_schema, choose
from toolwire.grammar.tag import to_structural_tag
from toolwire.grammar.tree import Node
from toolwire.grammar.turn import Reasoning, Turn
from toolwire.grammar.values import Unenforced, Values
from toolwire.parsing import starts_in_reasoning
from toolwire.syntax import JSON, Format
from toolwire.tools import Tools


def constrain(
    format: str | Format,
    tools: Iterable[Any] | None = None,
    *,
    tool_choice: Any = "auto",
    parallel: bool = True,
    reasoning_open: bool | None = None,
    prompt: str | None = None,
    response_format: Any = None,
) -> Constraint:
    """The grammar of the replies that a request allows, in the model's own format.

    By default it covers what follows reasoning. With `reasoning_open` it starts inside that block,
    and with `prompt` it covers the whole output. Raises ValueError for a choice or a schema that
    cannot be met, naming the tool and the place.
    """
    format, tools = resolve(format), Tools.of(tools)
    reasoning: Reasoning = "open" if reasoning_open else "past"
    if prompt is not None and not reasoning_open:
        is_open = reasoning_open is None and starts_in_reasoning(format, prompt)
        reasoning = "open" if is_open else "possible"

    choice, schema = choose(tool_choice, tools), answer_schema(response_format)
    many = parallel is not False and not choice.single
    shared: dict[Any, Node] = {}
    calls = Calls(format, [tools[name] for name in choice.names], shared)
    schemas, answer = list(calls.tools), None
    if schema is not None and not choice.forced:
        values = Values("response_format", schema, True, shared)
        codec = Literals(JSON, stops=prose.content_stops(format))
        answer = values.complete(lambda: values.value(values.root, None, codec), "JSON")
        schemas.append(values)

    root = Turn(format, calls, forced=choice.forced, many=many, answer=answer).spell(reasoning)
    unenforced = tuple(dict.fromkeys(found for values in schemas for found in values.unenforced))
    return Constraint(format, root, calls, choice.forced, many, unenforced)


class Constraint:
    def __init__(
        self,
        format: Format,
        root: Node,
        calls: Calls,
        forced: bool,
        many: bool,
        unenforced: tuple[Unenforced, ...],
    ) -> None:
        self.format = format
        self.forced = forced
        """The reply must be a call."""
        self.unenforced = list(unenforced)
        """The keywords that some back end cannot hold."""
        self._root = root
        self._documents = {tool.name: tool.root.document for tool in calls.tools}
        self._many = many

    def structural_tag(self) -> dict[str, Any]:
        """For xgrammar."""
        return to_structural_tag(self._root)

    def lark(self, special_tokens: Iterable[str] | Mapping[str, int] = ()) -> str:
        """For llguidance, where text never matches a special token.

        `special_tokens` are the tokenizer's added tokens that llguidance takes for special. Those
        that are not shaped like `<...>` need their ids, as a mapping.
        """
        return to_lark(self._root, special_tokens, self.format.markers)

    def gbnf(self) -> str:
        """For llama.cpp."""
        return to_gbnf(self._root)

    def json_schema(self) -> dict[str, Any]:
        """A schema for one or more calls, whose output the format "json" reads."""
        if not self._documents:
            raise ValueError("a JSON schema describes calls, and this request allows none")
        return calls_schema(self._documents, single=not self._many)

    def for_xgrammar(self) -> tuple[OneOf["structural_tag", "json_schema"], dict[str, Any]] | None:
        """The best that the installed xgrammar can hold. None means to run free."""
        if xgrammar_holds_tags():
            return "structural_tag", self.structural_tag()
        if self.forced:
            return "json_schema", self.json_schema()
        _warn_once()
        return None


@cache
def _warn_once() -> None:
    logging.getLogger("toolwire").warning(
        "xgrammar is missing or too old for structural tags, so only forced tool calls are "
        "constrained. Release 0.2.6 and later hold them."
    )
