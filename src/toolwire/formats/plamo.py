r"""Preferred Networks' PLaMo 3, from vLLM's parser.

`<x>` stands for `<|plamo:begin_x:plamo|>`, `</x>` for its `end_`:

Plan.</think><tool_requests><tool_request><tool_name>find</tool_name><tool_arguments>
<|plamo:constrain|>json<|plamo:msg|>{"q": "tea"}</tool_arguments></tool_request>
</tool_requests>
"""

from toolwire.formats.common import or_nothing
from toolwire.syntax import NAME, Block, Format, enclosed, json_body, lost, optional, section

END_ARGUMENTS, END = "<|plamo:end_tool_arguments:plamo|>", "<|plamo:end_tool_request:plamo|>"
ARGUMENTS = (
    "<|plamo:begin_tool_arguments:plamo|>",
    optional("<|plamo:constrain|>json<|plamo:msg|>"),
    or_nothing(json_body(), END_ARGUMENTS),
    lost(END_ARGUMENTS),
)
BODY = (
    ("<|plamo:begin_tool_name:plamo|>", NAME, "<|plamo:end_tool_name:plamo|>"),
    or_nothing(ARGUMENTS, END),
)

plamo3 = Format(
    "plamo3",
    calls=section(
        ("<|plamo:begin_tool_requests:plamo|>", "<|plamo:end_tool_requests:plamo|>"),
        enclosed("<|plamo:begin_tool_request:plamo|>", BODY, END),
    ),
    reasoning=Block("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    reasoning_open=True,
    end_of_turn=("<|plamo:tag|>",),
    models="PLaMo 3",
    second_hand=True,
)
