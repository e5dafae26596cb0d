"""What an operator is told of a reply: log lines, counters and the capture file."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from logging import Logger
from typing import Any, get_args

from msgspec import Struct

from toolwire.capture import Capture, NoteLog
from toolwire.events import Note, NoteKind
from toolwire.syntax import Format
from toolwire.wire import Piece, Reply, Terms
from toolwire.wire.reply import Ending


class Counters:
    """In Prometheus's default registry, which is what each engine's `/metrics` shows."""

    def __init__(self) -> None:
        # On import the library decides whether processes share counts, which the engine sets up.
        from prometheus_client import Counter

        self.calls = Counter("toolwire_tool_calls", "Tool calls sent to clients.")
        self.loops = Counter("toolwire_loops", "Replies in which the model looped.")
        self.notes = Counter("toolwire_notes", "The parser's notes on what models wrote.", ["kind"])
        for kind in get_args(NoteKind):
            self.notes.labels(kind)


shared_counters = cache(Counters)
"""A name can be registered only once in a process."""


class Outlets(Struct, frozen=True):
    logger: Logger
    counters: Counters | None = None
    capture: Capture | None = None


class ReportedReply(Reply):
    """A reply that reports each note as it comes, and the rest when it ends."""

    __slots__ = ("_outlets", "_request_id", "_task")

    def __init__(
        self, format: Format, terms: Terms, request_id: str, outlets: Outlets, **options: Any
    ) -> None:
        self._request_id, self._outlets = request_id, outlets
        super().__init__(
            format,
            terms,
            on_note=_NoteReport(outlets, request_id),
            keep_text=outlets.capture is not None,
            abortable=False,
            **options,
        )
        # No engine tells a parser that its client has gone, but the task that serves it ends.
        self._task: asyncio.Task[Any] | None = None
        with suppress(RuntimeError):
            self._task = asyncio.current_task()
        if self._task:
            self._task.add_done_callback(self._report_end)

    def finish(self, ending: Ending = "stop") -> Sequence[Piece]:
        pieces = super().finish(ending)
        if self._task:
            self._task.remove_done_callback(self._report_end)
        self._report_end()
        return pieces

    def _report_end(self, task: object = None) -> None:
        self._task = None
        if counters := self._outlets.counters:
            counters.calls.inc(self.calls_sent)
        if capture := self._outlets.capture:
            capture.add_reply(self._request_id, self)


class _NoteReport:
    def __init__(self, outlets: Outlets, request_id: str) -> None:
        self._log, self._counters = NoteLog(outlets.logger, request_id), outlets.counters
        self._looped = False

    def __call__(self, note: Note) -> None:
        self._log(note)
        if counters := self._counters:
            counters.notes.labels(note.kind).inc()
            if note.kind == "loop" and not self._looped:
                self._looped = True
                counters.loops.inc()
