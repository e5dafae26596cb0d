"""A model as one server runs it, and the decisions that both plugins make about a request."""

import json
import logging
from functools import cached_property, lru_cache
from typing import Any, Literal

from msgspec import Struct

import toolwire
from toolwire.formats import resolve
from toolwire.grammar import constrain, xgrammar_holds_tags
from toolwire.plugins.notes import NoteLog
from toolwire.plugins.settings import Settings
from toolwire.plugins.terms import Terms
from toolwire.plugins.tokens import Tokens
from toolwire.syntax import Block, Format, either
from toolwire.wire import Relay


class Decoder(Struct, frozen=True):
    """How the engine is set up to constrain its model."""

    backend: str = "xgrammar"
    waits_for_reasoning: bool = True
    """It applies no mask until a reasoning block that the prompt opened is closed."""
    strict: bool = False
    """Every tool counts as `strict`."""


class Guidance(Struct, frozen=True):
    """A constraint for the engine to apply in place of the request's own."""

    kind: Literal["structural_tag", "json_schema"]
    value: dict[str, Any]
    from_first_token: bool = False
    """It covers the reasoning block, so the engine must not wait for that to close."""

    @property
    def text(self) -> str:
        return json.dumps(self.value)


class Deployment:
    def __init__(self, engine: str, parser_name: str, tokenizer: Any) -> None:
        self.settings = settings = Settings.read(parser_name)
        if tokenizer is None:
            raise ValueError("toolwire needs the model's tokenizer: do not skip its initialisation")
        self.format = resolve(settings.format, engine) if settings.format else _detect(tokenizer)
        self.tokens = Tokens(self.format, tokenizer)
        self.decoder = Decoder()
        self._logger = logging.getLogger(f"{engine}.toolwire")
        self._log_note = NoteLog(self._logger)
        self._logger.info("toolwire: reading the format %s", self.format.name)

    def guide(
        self,
        terms: Terms,
        prompt: str,
        response_format: dict[str, Any] | None = None,
        otherwise_constrained: bool = False,
    ) -> Guidance | None:
        """The constraint for a request, or None to leave it as it is.

        `response_format` is a JSON one. `otherwise_constrained` says that the request brings a
        constraint of another kind, which cannot be merged with ours.
        """
        if not self.settings.constrain:
            return None
        if otherwise_constrained:
            if terms.forces_call:
                raise ValueError(
                    "A forced tool call cannot be combined with this output constraint."
                )
            return None
        # The engine's own JSON grammar would keep a model from opening its reasoning.
        frames_json = response_format and self.tokens.leaves_reasoning_to_model(prompt)
        if not (terms.tools or frames_json) or not (terms.forces_call or self._takes_tags):
            return None

        if self.tokens.opens_reasoning(prompt):
            # A closer of several tokens can share one with its neighbour, and slip past an engine.
            follows = self.decoder.waits_for_reasoning and self.tokens.closer_is_one_token
        else:
            follows = self.tokens.closes_reasoning(prompt)
        start: dict[str, Any] = {"reasoning_open": False} if follows else {"prompt": prompt}
        constraint = constrain(
            self.format,
            terms.strict_tools() if self.decoder.strict else terms.tools,
            tool_choice=terms.tool_choice,
            parallel=terms.parallel,
            response_format=response_format,
            **start,
        )
        if self._takes_tags:
            return Guidance("structural_tag", constraint.structural_tag(), not follows)
        return Guidance("json_schema", constraint.json_schema())

    def parser(self, terms: Terms, **start: Any) -> toolwire.Parser:
        """The parser for a request that `guide` has seen. `start` says where its reply starts."""
        falls_back = self.settings.constrain and terms.forces_call and not self._takes_tags
        format = self._fallback if falls_back else self.format
        return toolwire.Parser(format, terms.tools, read_calls=bool(terms.tools), **start)

    def relay(self, terms: Terms, streaming: bool) -> Relay:
        return Relay(
            hold=self.settings.hold if streaming else None,
            tool_choice=terms.tool_choice,
            parallel=terms.parallel,
            used_ids=terms.used_ids,
            new_id=self.format.ids.new,
            on_note=self._log_note,
        )

    @cached_property
    def _takes_tags(self) -> bool:
        if self.decoder.backend == "xgrammar" and xgrammar_holds_tags():
            return True
        self._logger.warning(
            "toolwire: the grammar back end (%s) cannot hold structural tags. A forced tool call "
            "is written as plain JSON, and other tool calls are not constrained.",
            self.decoder.backend,
        )
        return False

    @cached_property
    def _fallback(self) -> Format:
        model, tokens = self.format, self.tokens
        reasoning = model.reasoning
        if reasoning and not isinstance(reasoning.closer, str):
            # Such a block leans on the rest of its format, which JSON replaces.
            reasoning = Block(tokens.openers[0], either(*tokens.closers))
        return resolve("json").variant(
            "json", reasoning=reasoning, end_of_turn=model.end_of_turn, ids=model.ids
        )


def _detect(tokenizer: Any) -> Format:
    try:
        return toolwire.detect(tokenizer)
    except ValueError as error:
        hint = "Name the format in both flags, as in toolwire-hermes, or set TOOLWIRE_FORMAT."
        raise ValueError(f"{error}\n{hint}") from error


deployment_for = lru_cache(maxsize=16)(Deployment)
"""Engines build parsers for every request, and give each the tokenizer again."""
