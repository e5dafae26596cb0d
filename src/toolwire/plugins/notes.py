"""A parser's notes in a server's log."""

from collections import Counter
from logging import Logger
from time import monotonic

from toolwire.events import Note

QUIET_SECONDS = 10.0


class NoteLog:
    """Logs at most one note of each kind in `QUIET_SECONDS`, and never a note's raw text."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._quiet_until: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()

    def __call__(self, note: Note) -> None:
        now = monotonic()
        if now < self._quiet_until.get(note.kind, now):
            self._unlogged[note.kind] += 1
            return
        self._quiet_until[note.kind] = now + QUIET_SECONDS
        unlogged = self._unlogged.pop(note.kind, 0)
        others = f" (and {unlogged} more since the last such line)" if unlogged else ""
        self._logger.warning("toolwire: %s: %s%s", note.kind, note.message, others)
