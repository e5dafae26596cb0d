"""Stand-ins for model families: their markers as special tokens, and how their prompts end."""

import contextlib
import json
import tempfile
from dataclasses import dataclass

from tokenizers import Tokenizer

from tests.real.plugins.client import Client
from tests.real.rigs import serve, standin_model


@dataclass(frozen=True)
class Family:
    special_tokens: str
    end_of_turn: str
    assistant: str
    thinking: str  # follows `assistant` in the prompt; if empty, the model may open its reasoning
    not_thinking: str

    @property
    def chat_template(self):
        # The variables are as JSON, because Jinja trims the whitespace around its tags.
        thinking, not_thinking = json.dumps(self.thinking), json.dumps(self.not_thinking)
        return (
            "{{ tools | tojson if tools }}"
            "{% for message in messages %} {{ message.role }}: {{ message.content }}{% endfor %}"
            f"{{{{ {json.dumps(self.assistant)} }}}}"
            "{% set off = enable_thinking is defined and enable_thinking is false %}"
            f"{{{{ {not_thinking} if off else {thinking} }}}}"
        )


_CALL = "<think> </think> <tool_call> </tool_call>"
_GLM = f"{_CALL} <arg_key> </arg_key> <arg_value> </arg_value> <|assistant|>"
_QWEN = f"{_CALL} <|im_start|>", "<|im_end|>", "<|im_start|>assistant\n"
_QWEN_NOT_THINKING = "<think>\n\n</think>\n\n"
FAMILIES = {
    "glm45": Family(_GLM, "<|observation|>", "<|assistant|>", "", "\n<think></think>"),
    "glm47": Family(_GLM, "<|observation|>", "<|assistant|>", "<think>", "</think>"),
    "qwen3_coder": Family(*_QWEN, "<think>\n", _QWEN_NOT_THINKING),
    "hermes": Family(*_QWEN, "", _QWEN_NOT_THINKING),
    "kimi_k2": Family(
        "<think> </think> <|tool_calls_section_begin|> <|tool_calls_section_end|> "
        "<|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|> "
        "<|im_assistant|> <|im_middle|>",
        "<|im_end|>",
        "<|im_assistant|>assistant<|im_middle|>",
        "<think>",
        "<think></think>",
    ),
    "kimi_k3": Family(
        "<|open|> <|close|> <|sep|>",
        "<|end_of_msg|>",
        '<|open|>message role="assistant"<|sep|>',
        "<|open|>think<|sep|>",
        "<|open|>response<|sep|>",
    ),
    "deepseek_v4": Family(
        "<think> </think> ｜DSML｜ <｜Assistant｜>",
        "<｜end▁of▁sentence｜>",
        "<｜Assistant｜>",
        "<think>",
        "</think>",
    ),
    "openai": Family(
        "<|start|> <|channel|> <|message|> <|constrain|> <|end|> <|return|>",
        "<|call|>",
        "<|start|>assistant",
        "",
        "",
    ),
}


def parser_flags(engine, tool_parser, reasoning_parser=None):
    flags = ["--tool-call-parser", tool_parser]
    flags += ["--reasoning-parser", reasoning_parser or tool_parser]
    return ["--enable-auto-tool-choice", *flags] if engine == "vllm" else flags


@contextlib.contextmanager
def serve_family(engine, format, *flags, parsers=None, context=8192, config=None, **options):
    """Serve a family's stand-in, with `toolwire-FORMAT` unless other `parsers` are named."""
    family = FAMILIES[format]
    with tempfile.TemporaryDirectory() as folder:
        model = standin_model(
            folder,
            special_tokens=family.special_tokens.split(),
            chat_template=family.chat_template,
            end_of_turn=(family.end_of_turn,),
            context=context,
            config=config,
        )
        flags = [*parser_flags(engine, *parsers or [f"toolwire-{format}"]), *flags]
        with serve(engine, model, *flags, **options) as server:
            tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
            yield Client(server, format, family, tokenizer, model)
