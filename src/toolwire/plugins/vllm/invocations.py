"""Keeps vLLM's `tool_call_parser_invocations_total` counting, as its own parsers do."""

from typing import Any

from vllm.parser import metrics


def count_invocations(request: Any, mode: str, with_call: int, without: int) -> None:
    """A whole reply's at once: vLLM's function for one costs more than parsing a token."""
    if (counter := metrics._tool_call_parser_invocations) is None:
        return
    kind = "chat_completions" if hasattr(request, "messages") else "responses"
    for outcome, count in (("tool_call", with_call), ("no_tool_call", without)):
        if count:
            labels = {"mode": mode, "outcome": outcome, "request_type": kind}
            counter.labels(model_name=metrics._model_name, **labels).inc(count)
