"""Parts that several vendors share."""

from toolwire.syntax import Ahead, Block, Node, Repaired, either

THINK = Block("<think>", "</think>")
THINK_ON_LINES = Block("<think>\n", "\n</think>\n\n")
CHATML_END = ("<|im_end|>", "<|endoftext|>")


def or_nothing(arguments: Node, closer: str) -> Node:
    """A call's arguments, which a model may leave out altogether if there are none."""
    return either(arguments, Repaired(Ahead(closer), "the arguments are missing"))
