r"""OpenBMB's MiniCPM5, from its chat template.

Plan.\n</think>\n\nSure.\n<function name="find"><param name="q"><![CDATA[a & b]]></param>
<param name="tags">['u', 'v']</param></function>
"""

from toolwire.formats.common import CHATML_END, THINK_ON_LINES
from toolwire.syntax import (
    KEY,
    NAME,
    PYTHON_REPR,
    STRING,
    Arguments,
    Call,
    Format,
    Raw,
    Repaired,
    Repeat,
    attribute,
    closer_before,
    doubled,
    either,
    lost,
    value_closer,
)

NO_SPACE = "the space in a tag is missing"
FUNCTION = either(
    attribute("<function name=", NAME), Repaired(attribute("<functionname=", NAME), NO_SPACE)
)
PARAM = either(attribute("<param name=", KEY), Repaired(attribute("<paramname=", KEY), NO_SPACE))
VALUE = either(
    (
        Raw(dialect=PYTHON_REPR, entities=True),
        value_closer("</param>", ("<param name=", "</function>")),
    ),
    ("<![CDATA[", Raw(STRING), "]]>", lost("</param>")),
)
END = closer_before("</function>", "<function name=")
CALL = Call((FUNCTION, ">", Arguments((PARAM, ">", VALUE)), END))

minicpm5 = Format(
    "minicpm5",
    calls=Repeat((CALL, doubled("</function>")), "\n"),
    reasoning=THINK_ON_LINES,
    separator="\n",
    end_of_turn=CHATML_END,
    models="MiniCPM5",
)
