r"""IFM's K2 Horizon, from its chat template.

    Plan.</ifm|think><ifm|tool_calls>\n<ifm|tool_call>find\n<ifm|arg_key>q</ifm|arg_key>\n
    <ifm|arg_value>tea</ifm|arg_value>\n</ifm|tool_call>\n</ifm|tool_calls>

The template's other two bodies, with a type tag and as a JSON envelope, are read too.
"""

from toolwire.syntax import HEADER, Block, Format, either, envelope, pairs, section, tolerated

k2_horizon = Format(
    "k2_horizon",
    calls=section(
        ("<ifm|tool_calls>\n", "\n</ifm|tool_calls>"),
        pairs(
            ("<ifm|tool_call>", "</ifm|tool_call>"),
            ("<ifm|arg_key>", "</ifm|arg_key>\n"),
            ("<ifm|arg_value>", "</ifm|arg_value>\n"),
            after_name="\n",
            after_key=tolerated(("<ifm|arg_type>", HEADER, "</ifm|arg_type>")),
            bodies=(envelope(),),
        ),
        between="\n",
    ),
    reasoning=Block(
        either("<ifm|think>", "<ifm|think_fast>", "<ifm|think_faster>"),
        either("</ifm|think>", "</ifm|think_fast>", "</ifm|think_faster>"),
    ),
    reasoning_open=True,
    end_of_turn=("<|ifm|im_end|>",),
    models="K2 Horizon",
)
