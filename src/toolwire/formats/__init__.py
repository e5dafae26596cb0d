"""The built-in formats, one file per vendor, and the look-up of any format by name."""

from toolwire.formats.registry import (
    RESPONSE_TEMPLATE,
    RESPONSE_TEMPLATE_NAMES,
    all_names,
    format_names,
    known_formats,
    resolve,
)

__all__ = [
    "RESPONSE_TEMPLATE",
    "RESPONSE_TEMPLATE_NAMES",
    "all_names",
    "format_names",
    "known_formats",
    "resolve",
]
