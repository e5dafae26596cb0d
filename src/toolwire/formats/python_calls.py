r"""Calls in Python's syntax between markers, from the Olmo 3 and LFM2.5 chat templates.

<function_calls>find(q="tea", ok=true)\nfind(q="milk")</function_calls>

<|tool_call_start|>[find(q='tea', ok=True)]<|tool_call_end|>
"""

from toolwire.formats.common import CHATML_END, THINK
from toolwire.syntax import (
    PYTHON_REPR,
    STRING,
    Ahead,
    Call,
    Format,
    Literal,
    Raw,
    Repaired,
    Repeat,
    Word,
    also,
    array,
    either,
    envelope,
    python_call,
)

olmo3 = Format(
    "olmo3",
    calls=(
        "<function_calls>",
        Repeat(Call(python_call(Literal())), also("\n", ",")),
        "</function_calls>",
    ),
    reasoning=THINK,
    end_of_turn=CHATML_END,
    models="Olmo 3 Instruct and Think",
)

# Newer templates escape a string as Python does. Older ones leave even its quotes as they are.
LFM_VALUE = also(Literal(PYTHON_REPR), ("'", Raw(STRING, escapes=True), "'"))

LFM_END = "<|tool_call_end|>"
# The "json" spelling lets stray text hold any punctuation, to the end of its line.
ECHO = Repaired((Ahead("["), Word("stray", "json"), LFM_END), "the calls are repeated")

lfm2 = Format(
    "lfm2",
    calls=(
        "<|tool_call_start|>",
        array(also(python_call(LFM_VALUE), envelope())),
        (LFM_END, either((), ECHO)),
    ),
    reasoning=THINK,
    end_of_turn=CHATML_END,
    models="LFM2, LFM2.5",
    model_types=("lfm2", "lfm2_moe", "lfm2_vl"),
)
