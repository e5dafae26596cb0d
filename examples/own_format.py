r"""A format of your own. Try: toolwire parse --format examples/own_format.py

<plan>Look it up.</plan>One moment.\n<act tool=find>\n<set:q>tea</set>\n<set:n>3</set>\n</act>
"""

from toolwire.syntax import KEY, NAME, Arguments, Block, Call, Format, Raw, Repeat

ARGUMENT = ("<set:", KEY, ">", Raw(), "</set>\n")

acme = Format(
    "acme",
    calls=Repeat(Call(("\n<act tool=", NAME, ">\n", Arguments(ARGUMENT), "</act>"))),
    reasoning=Block("<plan>", "</plan>"),
    end_of_turn=("<|done|>",),
)
