"""Output that a model's text cannot turn into commands to the terminal."""

import json
import os
import re
import sys

# Controls, line separators, and the marks that reorder text.
_ACTIVE = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_ACTIVE_IN_TEXT = re.compile(f"[\x00-\x1f{_ACTIVE}]")
_ACTIVE_IN_JSON = re.compile(f"[{_ACTIVE}]")


def inert(text: str) -> str:
    """One line, with every control character spelled out."""
    return _ACTIVE_IN_TEXT.sub(lambda match: ascii(match[0])[1:-1], text)


def inert_json(value: object, indent: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _ACTIVE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def painted(text: str, style: str) -> str:
    """`text` in an ANSI style, if standard output takes colour."""
    if os.environ.get("NO_COLOR") or not (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")):
        return text
    return f"\x1b[{style}m{text}\x1b[0m"
