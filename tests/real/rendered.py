"""Turns as `tml-renderers` writes them, in the real vocabularies that it bundles.

It shares no code with toolwire, so it is an independent check of the formats.
"""

import json
from dataclasses import dataclass, field
from functools import cache, cached_property

from tml_renderers import chat, renderers
from tokenizers import Tokenizer, decoders, models

FAMILIES = {
    "DeepSeekV4": "deepseek_v4",
    "DeepSeekV41": "deepseek_v41",
    "Glm52": "glm47",
    "Glm53": "glm47",
    "Glm53Flash": "glm47",
    "GptOss": "openai",
    "Inkling": "inkling",
    "Inkling2": "inkling",
    "KimiK2": "kimi_k2",
    "KimiK25": "kimi_k2",
    "KimiK31Pro": "kimi_k3",
    "Nemotron3": "granite_toolcall_parser",
    "Nemotron3VL": "granite_toolcall_parser",
    "Qwen3": "hermes",
    "Qwen35": "qwen3_coder",
    "Qwen36": "qwen3_coder",
    "Qwen38": "qwen3_coder",
    "Qwen4": "qwen4",
}
"""Each renderer's format. Its renderers for DeepSeek V3 and V3.1 take no tools."""


def _tool(name, **types):
    properties = {key: {"type": type} for key, type in types.items()}
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("write_file", path="string", text="string"),
    _tool("configure", count="integer", ratio="number", on="boolean", tags="array", map="object"),
    _tool("now"),
]


@dataclass(frozen=True)
class Turn:
    reasoning: str = "The user wants this done."
    content: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)


def _writes(*texts):
    return Turn(calls=[("write_file", {"path": "a.txt", "text": text}) for text in texts])


TURNS = {
    "answer": Turn("Is 1 < 2? 🤔 はい。", "Yes: `1 < 2` 🎉\n\n- Ünïcödé & <b>HTML</b>"),
    "no reasoning": Turn("", "Hello."),
    "content and a call": Turn(content="I will write it.", calls=_writes("Hello").calls),
    "no arguments": Turn(calls=[("now", {})]),
    "split characters": _writes("🧑‍🚀 Tromsø 海 𓀀 \ufffd ꙮ"),
    "quotes and escapes": _writes('say "hi", it\'s C:\\new\\table \\u00e9 \\" \t end\\'),
    "code": _writes('if a < b && c > d:\n    print(f"{x}</p>")\n\n```py\n[1, {}]\n```'),
    "outer whitespace": _writes("\n  indented\n\n", " "),
    "empty string": _writes(""),
    "strings like other types": _writes("123", "true", "null", '{"a": [1]}'),
    "numbers and booleans": Turn(
        calls=[("configure", {"count": -9007199254740993, "on": False, "ratio": 0.25})]
    ),
    "containers": Turn(
        calls=[("configure", {"map": {"a b": {'"': "\n", "t": True}}, "tags": ["é", 1, None, []]})]
    ),
}


class Family:
    def __init__(self, name):
        self.format = FAMILIES[name]
        self.renderer = getattr(renderers, name)()
        self.vocabulary = _vocabulary(type(self.renderer.tokenizer))
        self.end_ids = self.renderer.stop()

    def start(self, tools=TOOLS):
        """The prompt's ids, and the library's own parser for the reply."""
        spans, parser = self.renderer.render_for_completion(_messages(tools))
        return _ids(spans), parser

    def render(self, turn, tools=TOOLS):
        """The ids of the prompt, and of the reply with its end-of-turn token."""
        calls = [
            {
                "id": f"functions.{name}:{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
            }
            for index, (name, arguments) in enumerate(turn.calls)
        ]
        message = {"role": "assistant", "content": turn.content, "tool_calls": calls}
        message |= {"reasoning_content": turn.reasoning} if turn.reasoning else {}
        [example] = self.renderer.render_for_sft(_messages(tools, message))
        prompt, whole = self.start(tools)[0], _ids(example.input_token_spans)
        assert whole[: len(prompt)] == prompt
        return prompt, whole[len(prompt) :]


family = cache(Family)


class RealVocabulary:
    def __init__(self, kind):
        self.theirs = theirs = kind()
        self.special = {
            theirs.decode_bytes([id]).decode(): id
            for id in map(theirs.encode_special, theirs.special_tokens())
        }
        """The ids of the added tokens, by their text."""

    @cached_property
    def tokens(self):
        """Each id's bytes. An id that is not in use has none."""
        tokens, last_special = [], max(self.special.values())
        while True:
            try:
                tokens.append(self.theirs.decode_bytes([len(tokens)]))
            except ValueError:
                if len(tokens) > last_special:
                    return tokens
                tokens.append(b"")

    @cached_property
    def tokenizer(self):
        """The vocabulary as a `tokenizers` object. It has no merges, so it only decodes."""
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        others = [byte for byte in range(256) if byte not in printable]
        letters = dict(zip(others, range(256, 324), strict=True))
        names = [token.decode("latin-1").translate(letters) for token in self.tokens]
        for text, id in self.special.items():
            names[id] = text
        tokenizer = Tokenizer(models.BPE({name: id for id, name in enumerate(names) if name}, []))
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(list(self.special))
        return tokenizer

    def decode(self, ids):
        return self.theirs.decode(ids)


_vocabulary = cache(RealVocabulary)


def _messages(tools, *replies):
    messages = [{"role": "user", "content": "Go on."}, *replies]
    return chat.OpenAIMessage.from_openai_chat_dicts(messages, tools=tools)


def _ids(spans):
    return [id for each in spans for id in each.span.tokens]
