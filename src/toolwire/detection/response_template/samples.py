"""Turns that a chat template writes, with words in them that show where each part stands."""

from contextlib import suppress
from typing import Any

from toolwire.detection.turns import (
    ANSWER,
    REASONED,
    REASONING,
    Calls,
    conversation,
    prompt_for,
    spelt,
    tool,
    turn_for,
    turn_start,
)
from toolwire.models import ChatTemplate, TemplateError
from toolwire.syntax import Ids

MAX_SAMPLE = 4096
"""Characters of a sample turn, which bounds the markers of a description."""

NAMES = ("probe_one", "probe_two")
ARGUMENTS = {"key_a": "value_a", "key_b": "value_b"}
"""In sorted order, as some templates write them."""
CALLS: Calls = [(name, ARGUMENTS) for name in NAMES]
IDS = Ids("probeid0{index}")

_TOOLS = [tool(name, **{key: {"type": "string"} for key in ARGUMENTS}) for name in NAMES]


class Samples:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self.calls = CALLS
        """Those of `calling`: two, unless the template takes only one."""
        try:
            self._shape = turn_for(template, _TOOLS, self.calls, IDS).shape
        except TemplateError:
            self.calls = CALLS[:1]
            self._shape = turn_for(template, _TOOLS, self.calls, IDS).shape
        self.prompt = prompt_for(template, _TOOLS)
        self._answered = conversation(template, _TOOLS, **self._shape.beside | {"content": ANSWER})

    def calling(self, calls: Calls | None = None, **members: Any) -> str:
        tool_calls = spelt(calls or self.calls, IDS, self._shape.arguments_as_text)
        return self._turn(tool_calls=tool_calls, **members)

    def answering(self) -> str:
        """With reasoning, if the template writes that before an answer."""
        with suppress(TemplateError):
            text = self._turn(content=ANSWER, **REASONED)
            if ANSWER in text.partition(REASONING)[2]:
                return text
        return self._turn(content=ANSWER)

    def thinking_prompt(self) -> str:
        return prompt_for(self._template, _TOOLS, enable_thinking=True, thinking=True)[-MAX_SAMPLE:]

    def _turn(self, **members: Any) -> str:
        whole = conversation(self._template, _TOOLS, **self._shape.beside | members)
        start = turn_start(whole, self.prompt, self._answered)
        if len(whole) - start > MAX_SAMPLE:
            raise ValueError(f"the chat template writes a turn of over {MAX_SAMPLE} characters")
        # Where the texts part in the middle of a tag, the turn starts with that tag.
        opened = whole.rfind("<", 0, start)
        in_tag = opened >= 0 and not any(c == ">" or c.isspace() for c in whole[opened:start])
        return whole[opened if in_tag else start :]
