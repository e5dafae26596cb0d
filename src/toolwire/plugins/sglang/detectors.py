"""SGLang's two detectors over one parser.

SGLang passes text through a reasoning detector, then passes what is left through a tool detector.
Here the first reads the whole reply, and hands calls on inside a string that carries them.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from msgspec import Struct
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import ToolCallItem
from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector

from toolwire.events import Content, Event, Finish, Note, Reasoning
from toolwire.plugins.deployment import deployment_for
from toolwire.wire import CallDelta, Piece, Pulse, Reply, Terms

_SENT = (Content, CallDelta)


class RequestFacts(Struct):
    """What the hooks know of a request and SGLang does not tell a detector."""

    terms: Terms
    id: str = ""
    inline: bool = False
    """The client asked for reasoning to stay in the content."""
    whole_calls: bool = False
    in_items: bool = False
    """It is streamed as Responses items, where order shows and a pulse would open a message."""
    backlog: list[Piece] = []
    """Pieces that wait for a later delta, to keep their order among those items."""
    ending: Finish = "stop"
    """How the choice that is being read ended. Set just before its last text is read."""
    finish_reason: dict[str, Any] = {}
    """SGLang's own record of that, which it reads again for the client."""


class CallItem(ToolCallItem):  # type: ignore[misc]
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
        self._deployment = deployment = deployment_for("sglang", self.parser_name, tokenizer)
        super().__init__(
            think_start_token=next(iter(deployment.tokens.openers), ""),
            think_end_token=next(iter(deployment.tokens.closers), ""),
            think_excluded_tokens=list(deployment.tokens.foreign_to_reasoning),
            stream_reasoning=stream_reasoning,
            reasoning_default="explicit_thinking",
        )
        self.turn = RequestFacts(Terms.of(reasoning_open=force_reasoning))
        self._reply: Reply | None = None
        self._withheld: list[str] = []

    def get_think_end_token_ids(self, tokenizer: Any) -> list[int]:
        return self._deployment.tokens.encode(self.think_end_token)

    def get_self_opened_think_start_token_ids(self, tokenizer: Any) -> list[int] | None:
        return self._deployment.tokens.encode(self.think_start_token) or None

    def get_think_excluded_token_ids(self, tokenizer: Any) -> list[int]:
        """Without any, SGLang ignores a request's `thinking_budget`."""
        return list(self._deployment.tokens.foreign_to_reasoning.values())

    def detect_and_parse(self, text: str) -> _Result:
        reply = self._start(whole_calls=True)
        return self._deliver([*reply.feed(text), *self._finish(reply)], True)

    def parse_streaming_increment(self, new_text: str) -> _Result:
        reply = self._reply or self._start(self.turn.whole_calls)
        if not self.turn.in_items:
            return self._deliver(reply.feed(new_text), False)
        if reply.ending is None:
            self.turn.backlog += reply.feed(new_text)
        return self._deliver(_take_delta(self.turn.backlog), False)

    def finish(self) -> _Result:
        pieces = self._finish(self._reply or self._start(self.turn.whole_calls))
        if not self.turn.in_items:
            return self._deliver(pieces, True)
        self.turn.backlog += pieces  # SGLang would merge them with the delta before.
        return _Result()

    def _start(self, whole_calls: bool) -> Reply:
        deployment, turn, rewrite = self._deployment, self.turn, None
        if turn.inline:
            is_open = turn.terms.opens_in_reasoning(deployment.format)
            rewrite = _Inline(self.think_start_token, self.think_end_token, is_open)
        self._reply = deployment.reply(
            turn.terms, turn.id, whole_calls=whole_calls, rewrite=rewrite
        )
        return self._reply

    def _finish(self, reply: Reply) -> Sequence[Piece]:
        pieces = reply.finish(self.turn.ending)
        if reply.broken and self.turn.finish_reason.get("type") == "stop":
            self.turn.finish_reason["type"] = "length"
        return pieces

    def _deliver(self, pieces: Sequence[Piece], last: bool) -> _Result:
        reasoning, rest = "", []
        for piece in pieces:
            if type(piece) is Reasoning:
                reasoning += piece.text
            elif type(piece) in _SENT or (type(piece) is Pulse and not self.turn.in_items):
                rest.append(piece)
        if not self.stream_reasoning:
            self._withheld.append(reasoning)
            reasoning = ""
            if rest or last:
                reasoning, self._withheld = "".join(self._withheld), []
        return _Result(_handover(rest) if rest else "", reasoning)


def _take_delta(pieces: list[Piece]) -> list[Piece]:
    """Removes those that one delta can carry in order: SGLang sends its reasoning first."""
    end, answered = len(pieces), False
    for position, piece in enumerate(pieces):
        if answered and type(piece) is Reasoning:
            end = position
            break
        answered = answered or type(piece) in _SENT
    taken, pieces[:] = pieces[:end], pieces[end:]
    return taken


class _Inline:
    """Rewrites reasoning as content, between the markers that the parser took away."""

    def __init__(self, opener: str, closer: str, is_open: bool) -> None:
        self._opener, self._closer, self._is_open = opener, closer, is_open

    def __call__(self, events: Sequence[Event]) -> list[Event]:
        inlined: list[Event] = []
        for event in events:
            thinking = type(event) is Reasoning
            if thinking != self._is_open and type(event) is not Note:
                self._is_open = thinking
                inlined.append(Content(self._opener if thinking else self._closer))
            inlined.append(Content(event.text) if type(event) is Reasoning else event)
        return inlined


class CallDetector(BaseFormatDetector):  # type: ignore[misc]
    parser_name: str

    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self.eot_token = None  # For Kimi K3, SGLang makes this a stop string, even if it is empty.

    def has_tool_call(self, text: str) -> bool:
        return type(text) is _Handover

    def detect_and_parse(self, text: str, tools: Any) -> _Result:
        if type(text) is _Handover:
            return _merged(_results(text.pieces))
        # Plain text comes only from /parse_function_call.
        deployment = deployment_for("sglang", self.parser_name, self._tokenizer)
        reply = deployment.reply(Terms.of(tools, reasoning_open=False), "", whole_calls=True)
        pieces = [*reply.feed(text), *reply.finish()]
        return _merged(_results([piece for piece in pieces if type(piece) in _SENT]))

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
            call = CallItem(
                tool_index=piece.index, id=piece.id, name=piece.name, parameters=piece.arguments
            )
            results.append(_Result(calls=[call]))
    return results


def _merged(results: list[_Result]) -> _Result:
    text = "".join(result.normal_text for result in results)
    return _Result(text, calls=[call for result in results for call in result.calls])
