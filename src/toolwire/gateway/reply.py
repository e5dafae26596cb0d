"""One reply: the model's raw text in, the pieces to send out."""

from collections.abc import Callable, Sequence
from typing import Any

from toolwire.events import Event, Note
from toolwire.gateway.backends.base import Outcome
from toolwire.gateway.errors import ApiError
from toolwire.gateway.planner import Plan
from toolwire.parsing import Parser
from toolwire.syntax import Format
from toolwire.wire import Piece, Relay
from toolwire.wire.stops import Stops


class Reply:
    """Once `ended` is set, by a loop or a stop string, the generation is to be aborted."""

    def __init__(
        self, plan: Plan, format: Format, hold: int | None, on_note: Callable[[Note], object]
    ) -> None:
        self.ended = False
        self.outcome = Outcome()
        self.relay = Relay(
            hold=hold if plan.stream else None,
            tool_choice="auto" if plan.may_call else "none",
            parallel=plan.parallel,
            used_ids=plan.call_ids,
            new_id=format.ids.new,
            on_note=on_note,
        )
        self._plan = plan
        self._parser = Parser(
            format, plan.tools, prompt=plan.prompt_tail, read_calls=bool(plan.tools)
        )
        self._stops = Stops(plan.stop) if plan.stop else None

    def feed(self, text: str) -> Sequence[Piece]:
        events: Sequence[Event] = self._parser.feed(text)
        if self._stops is not None:
            events = self._stops.filter(events)
        if len(events) > 1:
            events = _until_loop(events)
        pieces = self.relay.feed(events)
        self.ended = self.relay.looping or bool(self._stops is not None and self._stops.matched)
        return pieces

    def finish(self) -> tuple[Sequence[Piece], str]:
        """The last pieces, and the finish reason."""
        finish = self.outcome.finish or "length"
        pieces: Sequence[Piece] = ()
        if not self.ended:
            events: Sequence[Event] = self._parser.finish(finish)
            if self._stops is not None:
                events = [*self._stops.filter(events), *self._stops.flush()]
            pieces = self.relay.feed(_until_loop(events))
        if self.relay.looping:
            finish = "length"
        elif self._stops is not None and self._stops.matched:
            finish = "stop"
        reason = self.relay.finish_reason(finish)
        if self._plan.must_call and reason == "stop":
            message = "the engine did not hold the model to the call that tool_choice asks for"
            raise ApiError(502, "constraint_ignored", message)
        return pieces, reason

    def usage(self) -> dict[str, Any]:
        prompt, completion = self._plan.prompt_tokens, self.outcome.tokens
        usage: dict[str, Any] = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        if self.outcome.cached_tokens is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": self.outcome.cached_tokens}
        return usage


def _until_loop(events: Sequence[Event]) -> Sequence[Event]:
    """What follows a loop note is lost whether or not it arrived in the same chunk."""
    for position, event in enumerate(events):
        if type(event) is Note and event.kind == "loop":
            return events[: position + 1]
    return events
