"""What a chat template writes for an assistant turn with calls."""

import json
from os.path import commonprefix
from typing import Any, NamedTuple

from toolwire.models import ChatTemplate, TemplateError
from toolwire.parsing import parse
from toolwire.syntax import Format, Ids

Calls = list[tuple[str, dict[str, Any]]]

_QUESTION = {"role": "user", "content": "Go on."}


class Turn(NamedTuple):
    prompt: str
    """All that comes before the turn's own text."""
    text: str
    tools: list[dict[str, Any]]

    def read(self, format: Format) -> tuple[Calls, list[str]]:
        """The calls that the parser finds, and the messages of its notes."""
        text = self.text
        ends = [at for token in format.end_of_turn if (at := text.rfind(token)) > 0]
        message = parse(text[: min(ends, default=None)], format, self.tools, prompt=self.prompt)
        calls = [(call.name, json.loads(call.arguments)) for call in message.calls]
        return calls, [note.message for note in message.notes]


def same(left: object, right: object) -> bool:
    """Equal as JSON, in which 1 is not true."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def tool(name: str, **properties: Any) -> dict[str, Any]:
    described = {key: {**schema, "description": "A value."} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": []}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


def prompt_for(template: ChatTemplate, tools: list[dict[str, Any]]) -> str:
    return template.render([_QUESTION], tools)


def turn_for(template: ChatTemplate, tools: list[dict[str, Any]], calls: Calls, ids: Ids) -> Turn:
    """Raises TemplateError if the template refuses the calls, or leaves them out."""

    def conversation(**assistant: Any) -> str:
        messages = [_QUESTION, {"role": "assistant", "content": "", **assistant}]
        return template.render(messages, tools, add_generation_prompt=False)

    def with_calls(spell: Any) -> str:
        functions = [{"name": name, "arguments": spell(values)} for name, values in calls]
        return conversation(
            tool_calls=[
                {"id": ids.new(function["name"], index), "type": "function", "function": function}
                for index, function in enumerate(functions)
            ]
        )

    try:
        text = with_calls(dict)
    except TemplateError:  # Some templates take the arguments only as JSON text.
        text = with_calls(lambda values: json.dumps(values, ensure_ascii=False))
    shared = commonprefix([text, prompt_for(template, tools), conversation(content="\ue000")])
    if calls[0][0] not in text[len(shared) :]:
        raise TemplateError("the chat template does not write an assistant's calls")
    return Turn(shared, text[len(shared) :], tools)
