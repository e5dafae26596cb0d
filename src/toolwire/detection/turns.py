"""What a chat template writes for an assistant's turn, and what a format reads from it."""

import json
from collections.abc import Iterable
from itertools import product
from os.path import commonprefix
from typing import Any, NamedTuple

from toolwire.models import ChatTemplate, TemplateError
from toolwire.parsing import parse
from toolwire.syntax import Format, Ids

Calls = list[tuple[str, dict[str, Any]]]
Tools = list[dict[str, Any]]

_QUESTION = {"role": "user", "content": "Please go on."}
REASONING, ANSWER = "Let me see.", "Here it is."
REASONED = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), REASONING)
"""Reasoning, under each name that templates read."""

# Some templates write calls only beside a null content, and some insist on a reasoning member.
_BESIDE_CALLS: list[dict[str, Any]] = [
    {"content": ""},
    {"content": None},
    {"content": "", "reasoning_content": ""},
]


class TurnReading(NamedTuple):
    calls: Calls
    notes: list[str]
    left_over: str
    """Text before or between the calls."""


class Shape(NamedTuple):
    """How a template takes an assistant's calls."""

    beside: dict[str, Any]
    """The turn's other members, if it has no text."""
    arguments_as_text: bool


class RenderedTurn(NamedTuple):
    conversation: str
    start: int
    """Where it parts from the generation prompt, which may be in the middle of a marker."""
    last_name: int
    tools: Tools
    shape: Shape

    @property
    def text(self) -> str:
        return self.conversation[self.start :]

    def text_in(self, format: Format) -> tuple[str, str]:
        """The prompt and the model's own text, as `format` draws the lines."""
        whole, start = self.conversation, self.start
        split = (
            whole.find(marker, max(0, start - len(marker) + 1), start + len(marker) - 1)
            for marker in format.markers
        )
        start = min((at for at in split if at >= 0), default=start)
        ends = (whole.find(token, self.last_name) for token in format.end_of_turn)
        return whole[:start], whole[start : min((at for at in ends if at >= 0), default=None)]

    def read(self, format: Format) -> TurnReading:
        prompt, text = self.text_in(format)
        message = parse(text, format, self.tools, prompt=prompt, rescue=False)
        prose = (message.reasoning + message.content).strip()
        # What follows the calls is the end of the turn, in tokens that the format may not know.
        left_over = "" if text.rstrip().endswith(prose) else prose
        calls = [(call.name, json.loads(call.arguments)) for call in message.calls]
        return TurnReading(calls, [note.message for note in message.notes], left_over)


def same(left: object, right: object) -> bool:
    """Equal as JSON, in which 1 is not true."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def tool(name: str, **properties: Any) -> dict[str, Any]:
    described = {key: {**schema, "description": "A value."} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": []}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


def prompt_for(template: ChatTemplate, tools: Tools, **variables: Any) -> str:
    return template.render([_QUESTION], tools, **variables)


def turn_for(
    template: ChatTemplate, tools: Tools, calls: Calls, ids: Ids, values: Iterable[str] = ()
) -> RenderedTurn:
    """Raises TemplateError if the template refuses the calls, or omits a name or a value."""
    prompt, refusals = prompt_for(template, tools), []
    for members, as_text in product(_BESIDE_CALLS, (False, True)):
        tool_calls = spelt(calls, ids, as_text)
        try:
            whole = conversation(template, tools, **members, tool_calls=tool_calls)
            answered = conversation(template, tools, **members | {"content": ANSWER})
        except TemplateError as error:
            refusals.append(error)
            continue
        start = turn_start(whole, prompt, answered)
        written = [word in whole[start:] for word in (*(name for name, _ in calls), *values)]
        # A template that expects JSON text prints a dict in Python's way.
        printed = any(given and repr(given) in whole[start:] for _, given in calls)
        if all(written) and not printed:
            return RenderedTurn(
                whole, start, whole.rfind(calls[-1][0]), tools, Shape(members, as_text)
            )
        which = "every call of a turn" if any(written) else "an assistant's calls"
        refusals.append(TemplateError(f"the chat template does not write {which}"))
    raise refusals[0]


def turn_start(whole: str, *others: str) -> int:
    """Where a conversation parts from others that have the same question."""
    # What precedes the question may hold the time of day.
    tails = [text.rpartition(_QUESTION["content"])[2] for text in (whole, *others)]
    return len(whole) - len(tails[0]) + len(commonprefix(tails))  # noqa: RUF071


def spelt(calls: Calls, ids: Ids, as_text: bool) -> list[dict[str, Any]]:
    return [
        {
            "id": ids.new(name, index),
            "type": "function",
            "function": {
                "name": name,
                "arguments": json.dumps(given, ensure_ascii=False) if as_text else dict(given),
            },
        }
        for index, (name, given) in enumerate(calls)
    ]


def reasoned_answer(template: ChatTemplate, tools: Tools) -> str:
    """A turn from `REASONING` up to the end of `ANSWER`, or "" if the template writes neither."""
    try:
        whole = conversation(template, tools, content=ANSWER, **REASONED)
    except TemplateError:
        return ""
    start, end = whole.rfind(REASONING), whole.rfind(ANSWER)
    return whole[start : end + len(ANSWER)] if 0 <= start < end else ""


def parts_of(text: str, format: Format) -> tuple[str, str]:
    """The reasoning and the answer of a text that starts in reasoning."""
    message = parse(text, format, reasoning_open=True)
    return message.reasoning.strip(), message.content.strip()


def conversation(template: ChatTemplate, tools: Tools, /, **assistant: Any) -> str:
    messages = [_QUESTION, {"role": "assistant", **assistant}]
    return template.render(messages, tools, add_generation_prompt=False)
