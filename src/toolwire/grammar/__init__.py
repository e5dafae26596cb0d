"""Decoding grammars: a description and some tools become one tree, which has three printers."""

from toolwire.grammar.constraint import Constraint, constrain
from toolwire.grammar.fallback import xgrammar_holds_tags
from toolwire.grammar.values.builder import Unenforced

__all__ = ["Constraint", "Unenforced", "constrain", "xgrammar_holds_tags"]
