"""Asks a server for a scripted reply with the official client, and reduces what comes back."""

import json
from dataclasses import dataclass, field

import openai

import toolwire


@dataclass
class Answer:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # (name, arguments); a str if they are not JSON
    finish: str = "stop"
    ids: list = field(default_factory=list, compare=False)
    chunks: list = field(default_factory=list, compare=False, repr=False)


class Client:
    def __init__(self, server, format, family, tokenizer, folder=None):
        self.folder = folder
        self.server, self.format, self.family, self.tokenizer = server, format, family, tokenizer
        self.openai = openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0)

    def text(self, *calls, reasoning="", content=""):
        """What the model writes for this message, with thinking on if it has `reasoning`."""
        calls = [toolwire.Call(id="", name=name, arguments=json.dumps(a)) for name, a in calls]
        message = toolwire.Message(reasoning=reasoning, content=content, calls=calls)
        is_open = bool(reasoning and self.family.thinking)
        return toolwire.render(message, self.format, reasoning_open=is_open)

    def count_tokens(self, text):
        return len(self.tokenizer.encode(text).ids)

    def ask(self, script, *, stream, thinking=False, history=(), extra=None, **fields):
        switches = {"chat_template_kwargs": {"enable_thinking": thinking}}
        if thinking is None:  # The model has no such switch.
            switches = {}
        response = self.openai.chat.completions.create(
            model=self.server.model,
            messages=[*history, {"role": "user", "content": script.cue}],
            stream=stream,
            extra_body=switches | (extra or {}),
            **{"max_tokens": 2000} | fields,
        )
        if not stream:
            [choice] = response.choices
            return _answer([choice.message], choice.finish_reason)
        choices = [choice for chunk in response for choice in chunk.choices]
        return _answer([choice.delta for choice in choices], choices[-1].finish_reason)


def _answer(parts, finish):
    answer, calls = Answer(finish=finish, chunks=parts), {}
    for part in parts:
        extra = part.model_extra
        answer.reasoning += extra.get("reasoning") or extra.get("reasoning_content") or ""
        answer.content += part.content or ""
        for position, call in enumerate(part.tool_calls or ()):
            index = getattr(call, "index", position)
            name, arguments = calls.get(index, ("", ""))
            function = call.function
            calls[index] = name + (function.name or ""), arguments + (function.arguments or "")
            answer.ids += [call.id] if call.id else []
    assert list(calls) == list(range(len(calls))) and len(answer.ids) == len(calls)
    answer.calls = [(name, _decoded(arguments)) for name, arguments in calls.values()]
    return answer


def _decoded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
