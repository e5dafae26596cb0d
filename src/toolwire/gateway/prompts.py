"""From a request's messages and tools to the token ids of its prompt."""

from typing import Any, NamedTuple

from toolwire.gateway.errors import ApiError, invalid, unsupported
from toolwire.gateway.history import History
from toolwire.gateway.quoting import Quoter, unquote
from toolwire.gateway.request import ChatRequest
from toolwire.gateway.vocabulary import load_vocabulary
from toolwire.models import Model, TemplateError
from toolwire.parsing import boundaries
from toolwire.syntax import Format

_TAIL = 1024  # Longer than any template's opening of a turn.
_SET_BY_THE_GATEWAY = {"messages", "tools", "add_generation_prompt"}
_THINKING_SWITCHES = {"enable_thinking", "thinking"}


class Prompt(NamedTuple):
    ids: list[int]
    tail: str  # Still quoted, so that a user's "<think>" does not seem to open reasoning.
    call_ids: list[str]


class Prompter:
    def __init__(self, model: Model, format: Format) -> None:
        if model.template is None:
            raise ValueError(f"{model.name} has no chat template: give one with --chat-template")
        self._template = model.template
        self._history = History.suited_to(self._template, format)
        # Some templates put a token together from pieces, so it shows only in what they render.
        sample = self._history.sample(self._template)
        markup = "\n".join([*self._template.sources, sample, *format.markers, *format.end_of_turn])
        self.vocabulary = load_vocabulary(model, markup)
        edges = boundaries(format)
        self._quoter = Quoter(
            self.vocabulary.control_tokens, [*edges.reasoning_openers, *edges.reasoning_closers]
        )

    def prompt(self, request: ChatRequest, context_length: int) -> Prompt:
        if request.tools and "tools" not in self._template.variables:
            raise unsupported("this model's chat template has no place for tools", "tools")
        messages = self._history.messages(request.messages)
        tools = self._history.tools(request.tools)
        quote = self._quoter.quote
        try:
            text = self._template.render(
                quote(messages), quote(tools), **quote(self._variables(request))
            )
        except TemplateError as error:
            raise invalid(unquote(str(error)), "messages") from None
        parts = self._quoter.split(text)
        # Encoding is the slow step, so a text that cannot possibly fit is refused without it.
        fewest = sum(map(len, parts)) // self.vocabulary.longest_token
        if fewest >= context_length:
            raise _too_long(f"more than {fewest}", context_length)
        ids = self.vocabulary.encode(parts)
        if len(ids) >= context_length:
            raise _too_long(str(len(ids)), context_length)
        call_ids = [call["id"] for turn in messages for call in turn.get("tool_calls", ())]
        return Prompt(ids, text[-_TAIL:], call_ids)

    def _variables(self, request: ChatRequest) -> dict[str, Any]:
        if taken := _SET_BY_THE_GATEWAY & request.chat_template_kwargs.keys():
            raise invalid(f"chat_template_kwargs cannot set {min(taken)}", "chat_template_kwargs")
        variables: dict[str, Any] = {}
        if effort := request.reasoning_effort:
            known = self._template.variables
            variables = dict.fromkeys(_THINKING_SWITCHES & known, effort != "none")
            if "reasoning_effort" in known:
                variables["reasoning_effort"] = effort
            if not variables and effort != "none":
                raise unsupported(
                    "this model's chat template has no setting for reasoning_effort",
                    "reasoning_effort",
                )
        return variables | request.chat_template_kwargs


def _too_long(count: str, context_length: int) -> ApiError:
    # Agents match on this wording and code of OpenAI's to shorten their history.
    message = (
        f"This model's maximum context length is {context_length} tokens. "
        f"However, your messages resulted in {count} tokens."
    )
    return ApiError(400, "context_length_exceeded", message, "messages")
