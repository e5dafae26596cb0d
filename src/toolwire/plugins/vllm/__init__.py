"""The vLLM plugin. Every process of every vLLM server loads this, so it does next to nothing.

vLLM has registries for tool parsers and reasoning parsers, but none for a parser that is both. So
the names are registered in the two, and the function that would compose them is wrapped.
"""

import functools
import inspect
from contextlib import suppress
from typing import Any

from toolwire.plugins.settings import PREFIX, is_chosen, parser_names

_CLASSES = f"{__name__}.classes"


@functools.cache
def register() -> None:
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    for name in parser_names():
        ToolParserManager.register_lazy_module(name, _CLASSES, f"tools:{name}")
        ReasoningParserManager.register_lazy_module(name, _CLASSES, f"reasoner:{name}")
    # A changed hook must not stop a server that never asked for us. `classes` reports it.
    with suppress(ImportError, AttributeError):
        _wrap_composition()


def _wrap_composition() -> None:
    from vllm.parser import ParserManager
    from vllm.renderers.base import BaseRenderer

    compose, start_renderer = ParserManager.get_parser, BaseRenderer.__init__
    seen: dict[str, Any] = {}

    @functools.wraps(start_renderer)
    def note_config(self: Any, *args: Any, **kwargs: Any) -> None:
        """No parser is told the grammar back end, but a renderer is built before any parser."""
        start_renderer(self, *args, **kwargs)
        seen["config"] = getattr(self, "config", None)

    @functools.wraps(compose)
    def get_parser(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(compose).bind(*args, **kwargs).arguments
        name = given.get("tool_parser_name") or ""
        if not is_chosen(name, given.get("reasoning_parser_name")):
            return compose(*args, **kwargs)
        if not given.get("enable_auto_tools"):
            raise ValueError(f"--tool-call-parser {PREFIX} needs --enable-auto-tool-choice")

        from toolwire.plugins.vllm.classes import parser_class

        level = given.get("tool_strict_level")
        return parser_class(name, given.get("tokenizer"), level, seen.get("config"))

    BaseRenderer.__init__ = note_config
    ParserManager.get_parser = staticmethod(get_parser)
