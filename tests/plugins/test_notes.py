import logging

from toolwire import Note
from toolwire.plugins import notes


def test_each_kind_is_logged_once_in_a_while_and_without_its_text(monkeypatch, caplog):
    log = notes.NoteLog(logging.getLogger("engine"))
    for now, kind in [(0, "loop"), (1, "loop"), (2, "truncated"), (9, "loop"), (11, "loop")]:
        monkeypatch.setattr(notes, "monotonic", lambda now=now: now)
        log(Note(kind, f"at {now}", raw="secret"))
    assert caplog.messages == [
        "toolwire: loop: at 0",
        "toolwire: truncated: at 2",
        "toolwire: loop: at 11 (and 2 more since the last such line)",
    ]
