"""One of the generations that answer a request."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolwire.events import Content, Event, Note, Reasoning
from toolwire.gateway.backends.base import Outcome
from toolwire.gateway.errors import ApiError
from toolwire.gateway.plan import Plan
from toolwire.parsing import parse
from toolwire.syntax import Format
from toolwire.wire import Piece, Reply


class Candidate:
    """What the engine says of a generation, and the reply that is read from its text."""

    __slots__ = ("index", "outcome", "reply")

    def __init__(
        self,
        index: int,
        plan: Plan,
        format: Format,
        hold: int | None,
        on_note: Callable[[Note], object],
        keep_text: bool,
    ) -> None:
        self.index = index
        self.outcome = Outcome()
        rewrite = _WithoutPrefill(plan, format) if plan.prefill else None
        self.reply = Reply(
            format, plan.terms, hold=hold, on_note=on_note, keep_text=keep_text, rewrite=rewrite
        )
        if plan.prefill:
            self.reply.feed(plan.prefill)

    def finish(self) -> Sequence[Piece]:
        reply = self.reply
        pieces = reply.finish(self.outcome.finish or "length")
        if reply.terms.forces_call and reply.finish_reason == "stop" and not reply.stop_string:
            message = "the engine did not hold the model to the call that tool_choice asks for"
            raise ApiError(502, "constraint_ignored", message)
        return pieces


class Usage(NamedTuple):
    prompt: int
    completion: int
    cached: int | None

    @classmethod
    def of(cls, plan: Plan, candidates: Sequence[Candidate]) -> "Usage":
        completion = sum(candidate.outcome.tokens for candidate in candidates)
        return cls(plan.prompt_tokens, completion, candidates[0].outcome.cached_tokens)


class _WithoutPrefill:
    """The parser reads a prefill, to start in the right state. The client already has it."""

    def __init__(self, plan: Plan, format: Format) -> None:
        # With a letter after it, none of the prefill's last spaces is taken for layout.
        opens = plan.terms.opens_in_reasoning(format)
        known = parse(plan.prefill + "x", format, reasoning_open=opens, finish="length")
        last = Content if known.content else Reasoning
        self._unseen = {Reasoning: len(known.reasoning), Content: len(known.content)}
        self._unseen[last] = max(0, self._unseen[last] - 1)

    def __call__(self, events: Sequence[Event]) -> Sequence[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Reasoning | Content) and (count := self._unseen[type(event)]):
                self._unseen[type(event)] = max(0, count - len(event.text))
                if len(event.text) <= count:
                    continue
                event = type(event)(event.text[count:])
            passed.append(event)
        return passed
