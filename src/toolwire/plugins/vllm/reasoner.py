"""Tells vLLM's engine core when to start applying a grammar."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from vllm.reasoning import ReasoningParser

from toolwire.plugins.deployment import deployment_for

_logger = logging.getLogger("vllm.toolwire")


class Reasoner(ReasoningParser):  # type: ignore[misc]
    """The engine waits only for a block that the prompt opened: any other is in the grammar.

    A call's opener does not end the wait, because a call in reasoning may be a draft.
    An exception in the engine core ends the whole server, so none leaves these methods.
    """

    parser_name: str

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._tokens = deployment_for("vllm", self.parser_name, tokenizer).tokens
        self._continued = continues_turn(kwargs)

    @property
    def reasoning_start_str(self) -> str | None:
        return next(iter(self._tokens.openers), None)

    @property
    def reasoning_end_str(self) -> str | None:
        return next(iter(self._tokens.closers), None)

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        try:
            prompt = self._tokens.prompt_tail(input_ids, self._continued)
        except Exception:
            _logger.exception("toolwire: the prompt cannot be decoded")
            return True
        return not self._tokens.opens_reasoning(prompt)

    def is_reasoning_end_streaming(
        self, input_ids: Sequence[int], delta_ids: Iterable[int]
    ) -> bool:
        new = range(len(input_ids) - len(list(delta_ids)), len(input_ids))
        try:
            return any(self._tokens.completes_closer(input_ids, position) for position in new)
        except Exception:
            _logger.exception("toolwire: the output cannot be decoded")
            return True

    def _unused(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("ToolwireParser reads the text")

    extract_content_ids = extract_reasoning = extract_reasoning_streaming = _unused


def continues_turn(parser_kwargs: dict[str, Any]) -> bool:
    return bool((parser_kwargs.get("chat_template_kwargs") or {}).get("continue_final_message"))
