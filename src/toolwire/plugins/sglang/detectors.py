"""SGLang's two detectors over one parser.

SGLang passes text through a reasoning detector, then passes what is left through a tool detector.
Here the first reads the whole reply, and hands calls on inside a string that carries them.
"""

import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from msgspec import Struct
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import ToolCallItem
from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector

import toolwire
from toolwire.events import Content, Event, Finish, Reasoning
from toolwire.plugins.deployment import Deployment, deployment_for
from toolwire.plugins.terms import Terms
from toolwire.tools import Tools
from toolwire.wire import CallDelta, Piece, Pulse, Relay


class Turn:
    """What the hooks know of a request and SGLang does not tell a detector."""

    def __init__(self, terms: Terms, prompt: str | None = None, inline: bool = False) -> None:
        self.terms, self.prompt = terms, prompt
        self.inline = inline
        """The client asked for reasoning to stay in the content."""
        self.takes_pulses = True
        self.finish: Finish = "stop"
        """How the choice that is being read ended. Set just before its last text is read."""


class Call(ToolCallItem):  # type: ignore[misc]
    id: str | None = None


class _Blank(str):
    """An empty string that SGLang does not skip, for a sign of life."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True


class _Handover(_Blank):
    """Pieces that include a call, in place of text. SGLang adds a reply's last two texts."""

    pieces: list[Piece]

    def __add__(self, later: str) -> str:
        return _handover([*self.pieces, *_pieces(later)])

    def __radd__(self, earlier: str) -> str:
        return _handover([*_pieces(earlier), *self.pieces])


def _handover(pieces: list[Piece]) -> str:
    text = ""
    for piece in pieces:
        if type(piece) is Content:
            text += piece.text
        elif type(piece) is CallDelta:
            carrier = _Handover()
            carrier.pieces = pieces
            return carrier
    return text or _Blank()


def _pieces(text: str) -> list[Piece]:
    return text.pieces if type(text) is _Handover else [Content(text)] if len(text) else []


class _Result(Struct, gc=False):
    """Has the fields of both detectors' result classes, at a fraction of their cost."""

    normal_text: str = ""
    reasoning_text: str = ""
    calls: Sequence[Any] = ()


class ReplyDetector(BaseReasoningFormatDetector):  # type: ignore[misc]
    parser_name: str

    def __init__(
        self,
        stream_reasoning: bool = True,
        force_reasoning: bool | None = None,
        tokenizer: Any = None,
        **unused: Any,
    ) -> None:
        self._deployment = deployment = _deployment(self.parser_name, tokenizer)
        super().__init__(
            think_start_token=next(iter(deployment.tokens.openers), ""),
            think_end_token=next(iter(deployment.tokens.closers), ""),
            stream_reasoning=stream_reasoning,
            reasoning_default="explicit_thinking",
        )
        self.turn = Turn(Terms(Tools(), "none"))
        self._opened_by_default = force_reasoning
        self._stream: tuple[toolwire.Parser, Relay] | None = None
        self._withheld: list[str] = []
        self._thinking_inline = False

    def get_self_opened_think_start_token_ids(self, tokenizer: Any) -> list[int] | None:
        return self._deployment.tokens.encode(self.think_start_token) or None

    def detect_and_parse(self, text: str) -> _Result:
        parser, relay = self._start(streaming=False)
        return self._deliver(relay, [*parser.feed(text), *parser.finish(self.turn.finish)], True)

    def parse_streaming_increment(self, new_text: str) -> _Result:
        parser, relay = self._stream or self._start(streaming=True)
        return self._deliver(relay, parser.feed(new_text), False)

    def finish(self) -> _Result:
        parser, relay = self._stream or self._start(streaming=True)
        return self._deliver(relay, parser.finish(self.turn.finish), True)

    def _start(self, streaming: bool) -> tuple[toolwire.Parser, Relay]:
        deployment, turn = self._deployment, self.turn
        if turn.prompt is None:
            parser = deployment.parser(turn.terms, reasoning_open=self._opened_by_default)
        else:
            parser = deployment.parser(turn.terms, prompt=turn.prompt)
            self._thinking_inline = turn.inline and deployment.tokens.opens_reasoning(turn.prompt)
        self._stream = parser, deployment.relay(turn.terms, streaming)
        return self._stream

    def _deliver(self, relay: Relay, events: Sequence[Event], last: bool) -> _Result:
        if self.turn.inline:
            events = self._inline(events)
        reasoning, rest = "", []
        for piece in relay.feed(events):
            if type(piece) is Reasoning:
                reasoning += piece.text
            elif type(piece) is not Pulse or self.turn.takes_pulses:
                rest.append(piece)
        if not self.stream_reasoning:
            self._withheld.append(reasoning)
            reasoning = ""
            if rest or last:
                reasoning, self._withheld = "".join(self._withheld), []
        return _Result(_handover(rest) if rest else "", reasoning)

    def _inline(self, events: Sequence[Event]) -> list[Event]:
        """Reasoning as content, between the markers that the parser took away."""
        inlined: list[Event] = []
        for event in events:
            thinking = type(event) is Reasoning
            if thinking != self._thinking_inline and type(event) is not toolwire.Note:
                self._thinking_inline = thinking
                inlined.append(
                    Content(self.think_start_token if thinking else self.think_end_token)
                )
            inlined.append(Content(event.text) if type(event) is Reasoning else event)
        return inlined


class CallDetector(BaseFormatDetector):  # type: ignore[misc]
    parser_name: str

    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._tokenizer = tokenizer

    def has_tool_call(self, text: str) -> bool:
        return type(text) is _Handover

    def detect_and_parse(self, text: str, tools: Any) -> _Result:
        if type(text) is _Handover:
            return _merged(_results(text.pieces))
        # Plain text comes only from /parse_function_call.
        deployment, terms = _deployment(self.parser_name, self._tokenizer), Terms(Tools.of(tools))
        parser = deployment.parser(terms, reasoning_open=False)
        events = [*parser.feed(text), *parser.finish("stop")]
        return _merged(_results(deployment.relay(terms, streaming=False).feed(events)))

    def parse_streaming_segments(self, new_text: str, tools: Any) -> list[_Result]:
        return _results(new_text.pieces) if type(new_text) is _Handover else [_Result(new_text)]

    def finish_streaming_segments(self, tools: Any) -> list[_Result]:
        return []

    # The hooks supply the constraint, since they know the prompt.

    def supports_structural_tag(self) -> bool:
        return False

    def parses_required_natively(self) -> bool:
        return True

    def structure_info(self) -> NoReturn:
        raise NotImplementedError


def _deployment(parser_name: str, tokenizer: Any) -> Deployment:
    # An HTTP worker that was spawned has not checked the flags. It builds a detector at its start.
    if "sglang.srt.entrypoints.openai.serving_chat" in sys.modules:
        from toolwire.plugins.sglang.hooks import install

        install()
    return deployment_for("sglang", parser_name, tokenizer)


def _results(pieces: Sequence[Piece]) -> list[_Result]:
    """SGLang sends a chunk for each result, so neighbouring deltas of one call are joined."""
    results: list[_Result] = []
    call = None
    for piece in pieces:
        if type(piece) is not CallDelta:
            call = None
            results.append(_Result(piece.text if type(piece) is Content else _Blank()))
        elif call is not None and piece.id is None:
            call.parameters += piece.arguments
        else:
            call = Call(
                tool_index=piece.index, id=piece.id, name=piece.name, parameters=piece.arguments
            )
            results.append(_Result(calls=[call]))
    return results


def _merged(results: list[_Result]) -> _Result:
    text = "".join(result.normal_text for result in results)
    return _Result(text, calls=[call for result in results for call in result.calls])
