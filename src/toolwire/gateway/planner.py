"""Does all the work on a request whose cost grows with its size."""

from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from toolwire.formats import resolve
from toolwire.gateway.backends import BACKENDS
from toolwire.gateway.backends.base import Engine, Generation
from toolwire.gateway.errors import ApiError, invalid, unsupported
from toolwire.gateway.probe import ForcedWord
from toolwire.gateway.prompts import Prompter
from toolwire.gateway.request import ChatRequest, Sampling, read_request
from toolwire.gateway.settings import MAX_TOOLS_BYTES, Settings
from toolwire.grammar import constrain
from toolwire.models import Model


class OfferedTool(Struct, frozen=True, dict=True):
    """The event loop decodes a schema only if the model calls its tool."""

    name: str
    schema: bytes

    @cached_property
    def parameters(self) -> Any:
        return msgspec.json.decode(self.schema)


class Plan(Struct, frozen=True, kw_only=True):
    """What to send to the engine, and what it takes to read the answer."""

    payload: bytes
    prompt_tokens: int
    prompt_tail: str
    tools: list[OfferedTool]
    call_ids: list[str]
    may_call: bool
    must_call: bool
    parallel: bool
    stop: list[str]
    stream: bool
    include_usage: bool
    unenforced: int


class Planner:
    def __init__(self, settings: Settings) -> None:
        model = Model(settings.model, chat_template=settings.chat_template)
        self._settings = settings
        self._format = resolve(settings.format)
        self._prompter = Prompter(model, self._format)
        self._backend = BACKENDS[settings.backend]
        self._defaults = _sampling_defaults(model)
        added = model.added_tokens
        ends = [*self._format.end_of_turn, model.special_tokens.get("eos_token")]
        configured = model.generation_config.get("eos_token_id") or []
        self._end_ids = sorted(
            {added[token].id for token in ends if token in added}
            | set(configured if isinstance(configured, list) else [configured])
        )
        self._marker_tokens = {
            text: token
            for text, token in added.items()
            if token.id not in self._end_ids and any(text in m for m in self._format.markers)
        }

    def plan(self, body: bytes, engine: Engine) -> Plan:
        try:
            return self._plan(read_request(body, self._defaults), engine)
        except RecursionError:
            raise invalid("the request is nested too deeply") from None

    def probe(self, text: str, word: ForcedWord, engine: Engine) -> bytes:
        """A request whose answer can only be `word`, from an engine that applies constraints."""
        ids = self._prompter.vocabulary.encode([text])
        grammar = self._backend.spell(word, {})
        return self._payload(engine, ids, 32, Sampling(temperature=0), grammar, count_tokens=False)

    def decode(self, ids: list[int]) -> str:
        return self._prompter.vocabulary.decode(ids)

    def _plan(self, request: ChatRequest, engine: Engine) -> Plan:
        if request.model not in (None, self._settings.model, engine.model):
            message = f"the model {request.model!r} is not served here; {self._settings.model!r} is"
            raise ApiError(404, "model_not_found", message, "model")
        if len(msgspec.json.encode(request.tools)) > MAX_TOOLS_BYTES:
            message = f"the tools are larger than the limit of {MAX_TOOLS_BYTES} bytes"
            raise ApiError(413, "request_too_large", message, "tools")
        if max(request.logit_bias or (), default=0) >= self._prompter.vocabulary.size:
            raise invalid("logit_bias names a token that the model does not have", "logit_bias")
        prompt = self._prompter.prompt(request, engine.context_length)
        room = engine.context_length - len(prompt.ids)
        limit = min(request.max_completion_tokens or request.max_tokens or room, room)
        include_usage = bool(request.stream_options.include_usage)
        grammar, unenforced = self._grammar(request, prompt.tail)
        count_tokens = include_usage or not request.stream
        payload = self._payload(engine, prompt.ids, limit, request.sampling, grammar, count_tokens)
        stops = [request.stop] if isinstance(request.stop, str) else request.stop
        return Plan(
            payload=payload,
            prompt_tokens=len(prompt.ids),
            prompt_tail=prompt.tail,
            tools=[
                OfferedTool(function["name"], msgspec.json.encode(function.get("parameters")))
                for function in (tool["function"] for tool in request.tools)
            ],
            call_ids=prompt.call_ids,
            may_call=bool(request.tools) and request.tool_choice != "none",
            must_call=request.forces_call,
            parallel=request.parallel_tool_calls,
            stop=[stop for stop in stops if stop],
            stream=request.stream,
            include_usage=include_usage,
            unenforced=unenforced,
        )

    def _grammar(self, request: ChatRequest, prompt: str) -> tuple[str | None, int]:
        """The grammar as the engine reads it, and how many keywords it cannot hold."""
        if not self._settings.constrain:
            off = "needs constraints, and this gateway runs with --no-constrain"
            if isinstance(request.tool_choice, dict) or request.forces_call:
                raise unsupported(f"this tool_choice {off}", "tool_choice")
            if request.response_format:
                raise unsupported(f"response_format {off}", "response_format")
        if not (self._settings.constrain and (request.tools or request.response_format)):
            return None, 0
        try:
            constraint = constrain(
                self._format,
                request.tools,
                tool_choice=request.tool_choice,
                parallel=request.parallel_tool_calls,
                prompt=prompt,
                response_format=request.response_format,
            )
            return self._backend.spell(constraint, self._marker_tokens), len(constraint.unenforced)
        except ValueError as error:
            raise ApiError(400, "invalid_schema", str(error)) from None

    def _payload(
        self,
        engine: Engine,
        prompt: list[int],
        max_tokens: int,
        sampling: Sampling,
        grammar: str | None,
        count_tokens: bool,
    ) -> bytes:
        generation = Generation(
            model=engine.model,
            prompt=prompt,
            max_tokens=max_tokens,
            sampling=sampling,
            grammar=grammar,
            end_ids=self._end_ids,
            marker_tokens=list(self._marker_tokens),
            count_tokens=count_tokens,
        )
        return msgspec.json.encode(self._backend.encode(generation))


def _sampling_defaults(model: Model) -> dict[str, Any]:
    """Each engine has defaults of its own, so the model's are always sent."""
    config = model.generation_config
    names = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    return {name: config[name] for name in names if config.get(name) is not None}
