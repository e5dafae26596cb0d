"""The built-in formats, one file per vendor, and the look-up of any format by name."""

from toolwire.formats.registry import all_names, format_names, known_formats, resolve

__all__ = ["all_names", "format_names", "known_formats", "resolve"]
