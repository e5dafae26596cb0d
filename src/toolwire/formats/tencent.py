r"""Tencent's Hy3 (from its chat template), Hy4 and Hunyuan-A13B.

Plan.</think:opensource><tool_calls:opensource>\n<tool_call:opensource>find
<tool_sep:opensource>\n<arg_key:opensource>q</arg_key:opensource>\n
<arg_value:opensource>tea</arg_value:opensource>\n</tool_call:opensource>\n
</tool_calls:opensource>

<think>\nPlan.\n</think>\n<answer>\n<tool_calls>[{"name": "find", "arguments": {}}]
</tool_calls>\n</answer>
"""

from toolwire.syntax import (
    Block,
    Format,
    Repaired,
    array,
    either,
    envelope,
    optional,
    pairs,
    section,
    tolerated,
)

CALL = ("<tool_call:opensource>", "</tool_call:opensource>")
SEPARATOR = "<tool_sep:opensource>\n"

hy_v3 = Format(
    "hy_v3",
    calls=section(
        ("<tool_calls:opensource>\n", "\n</tool_calls:opensource>"),
        pairs(
            CALL,
            ("<arg_key:opensource>", "</arg_key:opensource>\n"),
            ("<arg_value:opensource>", "</arg_value:opensource>\n"),
            # Pruned 4-bit checkpoints end the name with a value's closer.
            after_name=either(
                optional(SEPARATOR), Repaired("</arg_value:opensource>", "<tool_sep> is misspelt")
            ),
        ),
        between="\n",
    ),
    reasoning=Block("<think:opensource>", "</think:opensource>"),
    assistant="<｜hy_Assistant:opensource｜>",
    end_of_turn=("<｜hy_eos:opensource｜>",),
    suffix=":opensource",
    aliases=("hunyuan",),
    models="Hy3, Hy3-preview",
    signs=("hy_Assistant",),
)

hy_v4 = hy_v3.variant(
    "hy_v4",
    calls=section(
        ("<tool_calls:opensource>", "</tool_calls:opensource>"),
        pairs(
            CALL,
            ("<arg_key:opensource>", "</arg_key:opensource>"),
            ("<arg_value:opensource>", "</arg_value:opensource>"),
            after_name=tolerated(SEPARATOR),
        ),
    ),
    reasoning_open=True,
    assistant="<｜hy_middle:opensource｜>",
    end_of_turn=("<｜hy_end:opensource｜>",),
    models="Hy4-preview, Hy4-flash",
    second_hand=True,
    signs=("hy_middle",),
)

hunyuan_a13b = Format(
    "hunyuan_a13b",
    calls=("<tool_calls>", array(envelope()), "</tool_calls>"),
    reasoning=Block("<think>\n", "\n</think>\n"),
    content=Block(("<answer>\n", tolerated("助手：")), always=True),
    ending="\n</answer>",
    assistant="<|extra_0|>",
    end_of_turn=("<|eos|>",),
    models="Hunyuan-A13B",
    second_hand=True,
)
