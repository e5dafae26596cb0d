"""The SGLang plugin. Every process of every SGLang server loads this, so it does next to nothing.

Until a name is chosen there are only entries in the two registries, and a look at the flags.
"""

import functools
from typing import Any

from toolwire.plugins.settings import is_chosen, parser_names


@functools.cache
def register() -> None:
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    from toolwire.plugins.sglang.detectors import CallDetector, ReplyDetector

    for name in parser_names():
        named = {"parser_name": name}
        FunctionCallParser.ToolCallParserEnum[name] = type("CallDetector", (CallDetector,), named)
        ReasoningParser.DetectorMap[name] = type("ReplyDetector", (ReplyDetector,), named)
    checks_flags = "sglang.srt.server_args.ServerArgs.check_server_args"
    HookRegistry.register(checks_flags, _check_flags, HookType.BEFORE)
    HookRegistry.register("sglang.srt.runtime_context.publish", _join_worker, HookType.BEFORE)


def _check_flags(arguments: Any) -> None:
    if is_chosen(arguments.tool_call_parser, arguments.reasoning_parser):
        from toolwire.plugins.sglang.hooks import install
        from toolwire.plugins.sglang.server import refuse_unfit

        install()
        refuse_unfit(arguments)


def _join_worker(arguments: Any, *args: Any, role: str = "", **options: Any) -> None:
    """An HTTP worker that was spawned is handed flags that are already checked."""
    if role == "tokenizer" and is_chosen(arguments.tool_call_parser, arguments.reasoning_parser):
        from toolwire.plugins.sglang.hooks import install

        install()
