"""Reads a chat request. A field is honoured, has no bearing on a reply, or is refused."""

import codecs
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from toolwire.gateway.errors import ApiError, invalid, unsupported

_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Count = Annotated[int, Meta(ge=1)]
_Stop = Annotated[str, Meta(max_length=256)]
_Name = Annotated[str, Meta(min_length=1)]
_Part = dict[str, Any]

# Labels and hints for OpenAI's own billing, caching and abuse checks.
_WITHOUT_EFFECT = {
    "metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
}
# Features that the gateway lacks, each with the value that does not ask for it.
_ONLY_VALUE = {
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "store": False,
    "top_logprobs": 0,
    "verbosity": "medium",
}


class Function(Struct):
    name: _Name
    arguments: Any = None


class ToolCall(Struct):
    function: Function
    id: str | None = None
    type: Literal["function"] | None = None


class Message(Struct):
    """Clients send replies back with fields of their own added, so unknown ones are allowed."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    audio: None = None
    function_call: None = None


class StreamOptions(Struct, forbid_unknown_fields=True):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None  # Padding, which no client reads.


class Sampling(Struct):
    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Meta(ge=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] = 0
    min_p: Annotated[float, Meta(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0, le=2)] = 1.0
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    logit_bias: dict[Annotated[int, Meta(ge=0)], Annotated[float, Meta(ge=-100, le=100)]] | None = (
        None
    )


class ChatRequest(Sampling, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    model: str | None = None
    tools: list[dict[str, Any]] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    response_format: dict[str, Any] | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=16)] = []
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)

    @property
    def forces_call(self) -> bool:
        choice = self.tool_choice
        if isinstance(choice, str):
            return choice == "required"
        return choice["type"] == "function" or bool(choice["allowed_tools"]["mode"] == "required")

    @property
    def sampling(self) -> Sampling:
        sampling = msgspec.convert(self, Sampling, from_attributes=True)
        sampling.top_p = sampling.top_p or 1e-6  # OpenAI takes 0, and the engines do not.
        return sampling


class _Declaration(Struct):
    name: _Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _Tool(Struct, tag_field="type", tag="function"):
    function: _Declaration


class _Allowed(Struct):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _AllowedTools(Struct, tag_field="type", tag="allowed_tools"):
    allowed_tools: _Allowed


class _Text(Struct, tag_field="type", tag="text"):
    pass


class _Json(Struct, tag_field="type", tag="json_object"):
    pass


class _JsonSchema(Struct, tag_field="type", tag="json_schema"):
    json_schema: dict[str, Any]


def read_request(body: bytes, defaults: dict[str, Any]) -> ChatRequest:
    """`defaults` are the model's own sampling settings."""
    try:
        given = msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError(400, "invalid_json", f"the body is not a JSON object: {error}") from None
    fields = {name: value for name, value in given.items() if value is not None}
    for name, value in fields.items():
        if name in _ONLY_VALUE:
            if value != _ONLY_VALUE[name]:
                only = msgspec.json.encode(_ONLY_VALUE[name]).decode()
                raise unsupported(f"{name} is not supported, other than as {only}", name)
        elif name not in ChatRequest.__struct_fields__ and name not in _WITHOUT_EFFECT:
            raise unsupported(f"{name} is not supported", name)
    request: ChatRequest = _convert(defaults | fields, ChatRequest)
    if request.response_format is not None:
        shape = _convert(request.response_format, _Text | _Json | _JsonSchema, "response_format")
        if isinstance(shape, _Text):
            request.response_format = None
    _check_tools(request)
    return request


def _check_tools(request: ChatRequest) -> None:
    for tool in request.tools:
        if (kind := tool.get("type", "function")) != "function":
            raise unsupported(f"tools of type {kind!r} are not supported, only functions", "tools")
    offered = {tool.function.name for tool in _convert(request.tools, list[_Tool], "tools")}
    if len(offered) < len(request.tools):
        raise invalid("two tools have the same name", "tools")
    if isinstance(request.tool_choice, dict):
        choice = _convert(request.tool_choice, _Tool | _AllowedTools, "tool_choice")
        for named in [choice] if isinstance(choice, _Tool) else choice.allowed_tools.tools:
            if (name := named.function.name) not in offered:
                raise invalid(f"tool_choice names {name!r}, which is not in tools", "tool_choice")
    if request.forces_call and not offered:
        raise invalid("tool_choice asks for a call, but there are no tools", "tool_choice")


def _convert(value: Any, shape: Any, param: str = "") -> Any:
    try:
        return msgspec.convert(value, shape, str_keys=True)
    except msgspec.ValidationError as error:
        place = re.search(r"`\$(\S*)`$", str(error))
        path = (param + (place[1] if place else "")).lstrip(".")
        problem = str(error).partition(" - at ")[0]
        raise invalid(f"{path}: {problem}" if path else problem, path or None) from None
