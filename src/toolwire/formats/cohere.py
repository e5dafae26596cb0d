r"""Cohere's Command, from its chat templates.

Plan.<|END_THINKING|><|START_ACTION|>[\n
    {"tool_call_id": "0", "tool_name": "find", "parameters": {"q": "tea"}}\n]<|END_ACTION|>

Citations, `<co>span</co: 0:[1]>`, stay in the text: without them a client cannot show its sources.
"""

from toolwire.syntax import Block, Format, Ids, also, array, envelope, lost

CALL = envelope("tool_name", "parameters", id="tool_call_id")

cohere_command3 = Format(
    "cohere_command3",
    calls=("<|START_ACTION|>", array(CALL, "[\n    ", ",\n    ", "\n]"), lost("<|END_ACTION|>")),
    reasoning=Block("<|START_THINKING|>", "<|END_THINKING|>"),
    content=Block("<|START_RESPONSE|>", lost("<|END_RESPONSE|>")),
    end_of_turn=("<|END_OF_TURN_TOKEN|>",),
    ids=Ids("{index}", strict=True),
    models="Command R7B, Command A, Command A Reasoning",
)

cohere_command4 = cohere_command3.variant(
    "cohere_command4",
    content=Block(
        also("<|START_TEXT|>", "<|START_RESPONSE|>"), lost(also("<|END_TEXT|>", "<|END_RESPONSE|>"))
    ),
    reasoning_open=True,
    models="Command A Plus, North Mini Code",
    signs=("<|START_TEXT|>",),
)
