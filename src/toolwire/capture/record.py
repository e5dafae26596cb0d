"""One line of a capture file.

Users keep these files, so every later release reads every version. A field with a default may be
added within a version; any other change takes a new one.
"""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, to_builtins

from toolwire.events import Finish, Note
from toolwire.syntax import Format
from toolwire.tools import Tool, Tools

VERSION = 1


class StoredNote(Struct, frozen=True):
    """A note without its raw text, which the reply holds. Any release's kinds can be read."""

    kind: str
    message: str


class Record(Struct, frozen=True, kw_only=True):
    version: int
    id: str
    time: str = ""
    format: str
    suffix: str = ""
    """The part of the format's markers that varies with the checkpoint."""
    tools: list[dict[str, Any]]
    tool_choice: str = "auto"
    parallel: bool = True
    reasoning_open: bool
    text: str
    finish: Finish
    notes: list[StoredNote]

    @classmethod
    def of(
        cls,
        id: str,
        format: Format,
        tools: Tools,
        *,
        tool_choice: str = "auto",
        parallel: bool = True,
        reasoning_open: bool,
        text: str,
        finish: Finish,
        notes: Iterable[Note],
    ) -> "Record":
        """`tool_choice` is "auto", "none" or "required"; `finish` is what the parser was told."""
        return cls(
            version=VERSION,
            id=id,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            format=format.name,
            suffix=format.suffix,
            tools=[_definition(tool) for tool in tools.values()],
            tool_choice=tool_choice,
            parallel=parallel,
            reasoning_open=reasoning_open,
            text=text,
            finish=finish,
            notes=[StoredNote(note.kind, note.message) for note in notes],
        )

    def line(self) -> bytes:
        """In ASCII, so that no text can break the line or command a terminal that shows it."""
        return json.dumps(to_builtins(self), separators=(",", ":")).encode() + b"\n"


def _definition(tool: Tool) -> dict[str, Any]:
    """Without the description, which no parse depends on."""
    return {"name": tool.name, "parameters": tool.parameters, "strict": tool.strict}
