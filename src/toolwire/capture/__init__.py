"""Keeps replies as the model wrote them, so that a lost call can be found and read again."""

from toolwire.capture.log import NoteLog
from toolwire.capture.record import Record
from toolwire.capture.writer import DEFAULT_LIMIT, Capture, parse_size

__all__ = ["DEFAULT_LIMIT", "Capture", "NoteLog", "Record", "parse_size"]
