"""The files that commands read."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import nullcontext

from toolwire.jsonfiles import read_json
from toolwire.tools import Tools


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
