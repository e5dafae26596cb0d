"""Parts that several vendors share."""

from toolwire.syntax import Block

THINK = Block("<think>", "</think>")
THINK_ON_LINES = Block("<think>\n", "\n</think>\n\n")
CHATML_END = ("<|im_end|>", "<|endoftext|>")
