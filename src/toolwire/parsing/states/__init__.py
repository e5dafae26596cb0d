"""The machine's states, and how each reads text.

`read(machine, text, position, end)` consumes what it can decide, perhaps moves the machine on,
and returns where it stopped. It inverts that position (`~`) if it needs more text to go on.
A state never decides on text that more text could change, which is why chunking cannot matter.
States are shared; all that belongs to one reply is in the machine.
"""

from toolwire.parsing.states.base import Edge, Lane, State
from toolwire.parsing.states.gap import Gap
from toolwire.parsing.states.literal import LiteralValue
from toolwire.parsing.states.raw import ElementsValue, RawValue
from toolwire.parsing.states.text import Text
from toolwire.parsing.states.word import WordState

__all__ = [
    "Edge",
    "ElementsValue",
    "Gap",
    "Lane",
    "LiteralValue",
    "RawValue",
    "State",
    "Text",
    "WordState",
]
