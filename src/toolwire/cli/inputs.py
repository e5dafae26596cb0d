"""The files that commands read."""

import codecs
import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from toolwire.tools import Tools


def read_json(path: str) -> Any:
    with open(path, "rb") as file:
        data = file.read()
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1][max(0, error.colno - 30) :][:60].strip()
        found = f"line {error.lineno} has {line!r}" if line else "the text ends there"
        raise ValueError(f"{path} is not valid JSON: {error}; {found}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def read_tools(path: str) -> Tools:
    """The tools in a list, a saved request, an MCP `tools/list` result, or a single definition."""
    found = read_json(path)
    for key in ("body", "result", "tools", "functions"):
        if isinstance(found, dict):
            found = found.get(key, found)
    if isinstance(found, dict) and ("name" in found or "function" in found):
        found = [found]
    if not isinstance(found, list):
        raise ValueError(f'{path} holds no tools: expected a list, or an object with "tools"')
    try:
        return Tools(found)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_chunks(path: str) -> Iterator[str]:
    """A file, or standard input for "-", as it arrives and with its newlines untouched."""
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        try:
            yield from codecs.iterdecode(iter(file.read1, b""), "utf-8-sig")  # type: ignore[union-attr]
        except UnicodeDecodeError:
            name = "standard input" if path == "-" else path
            raise ValueError(f"{name} is not UTF-8 text") from None
