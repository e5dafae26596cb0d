r"""Sber's GigaChat. GigaChat 4 is from its chat template.

    Sure.<|function_call|>{"name": "find", "arguments": {"q": "tea"}}

From 3.5 on, the calls are DeepSeek-V4's with `GCML` for `DSML`.
"""

from toolwire.syntax import Block, Call, Format, also, envelope, flagged_invoke_section

END_OF_TURN = ("<|message_sep|>", "</s>")
OPENER = also("<|function_call|>", "<|message_sep|>\n\nfunction call<|role_sep|>")

gigachat3 = Format(
    "gigachat3",
    calls=Call((OPENER, envelope())),
    end_of_turn=END_OF_TURN,
    models="GigaChat 3",
    second_hand=True,
)

gigachat4 = Format(
    "gigachat4",
    calls=flagged_invoke_section("｜GCML｜", "tool_calls"),
    reasoning=Block("<think>", "</think>"),
    content=Block("\n\n"),
    reasoning_open=True,
    end_of_turn=END_OF_TURN,
    models="GigaChat 4",
)

gigachat35 = gigachat4.variant(
    "gigachat35", models="GigaChat 3.5", second_hand=True, model_types=("gigachat3_5",)
)
