"""Parsers, grammars and renderers for the reasoning and tool calls of open-weight models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolwire.events import (
    Arguments,
    CallDropped,
    CallEnd,
    CallStart,
    Content,
    Event,
    Note,
    Reasoning,
)
from toolwire.formats import format_names
from toolwire.message import Call, Message
from toolwire.parsing import Parser, parse
from toolwire.rendering import render
from toolwire.syntax import Format

if TYPE_CHECKING:
    from toolwire.detection import detect
    from toolwire.grammar import constrain

__all__ = [
    "Arguments",
    "Call",
    "CallDropped",
    "CallEnd",
    "CallStart",
    "Content",
    "Event",
    "Format",
    "Message",
    "Note",
    "Parser",
    "Reasoning",
    "constrain",
    "detect",
    "format_names",
    "parse",
    "render",
]

_LOADED_ON_USE = {"constrain": "toolwire.grammar", "detect": "toolwire.detection"}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'toolwire' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LOADED_ON_USE[name]), name)
    return value
