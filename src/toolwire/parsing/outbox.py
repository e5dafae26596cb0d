"""Events on their way to the caller."""

from typing import Final

from toolwire.events import Arguments, CallDropped, CallEnd, CallStart, Event, Note
from toolwire.parsing.naming import CallIds

CALL_LOOP: Final = 128
"""Times one identical call comes in a reply before that is reported as a loop."""
_FEW_CALLS: Final = 8


class Outbox:
    """An event that has been released is never taken back, and calls are numbered without gaps.

    While events are withheld they wait, to be released or discarded all together.
    """

    def __init__(self, ids: CallIds) -> None:
        self._ids: Final = ids
        self._released: list[Event] = []
        self._next = self._released
        """Where the next event goes."""
        self._counts_before = (0, 0)
        self._index = -1
        self._name = ""
        self._unsent: Final[list[str]] = []
        """JSON that goes into one event, before any other."""
        self._uncounted: list[tuple[str, list[str]]] = []
        self._identical: dict[int, int] = {}
        self.sent: list[str] = []
        """The JSON of the latest call."""
        self.withholding = False
        self.begun = 0
        self.completed = 0
        self.unclosed = -1
        """The call that the caller has seen start, but not end."""

    def take(self) -> list[Event]:
        if self._unsent:
            self._flush()
        events = self._released
        self._released = []
        if not self.withholding:
            self._next = self._released
        return events

    def add(self, event: Event) -> None:
        self._flush()
        self._next.append(event)

    def report(self, note: Note) -> None:
        """A note that holds whatever becomes of the withheld events."""
        self._flush()
        self._released.append(note)

    def _flush(self) -> None:
        if self._unsent:
            json = "".join(self._unsent)
            self._unsent.clear()
            self.sent.append(json)
            self._next.append(Arguments(self._index, json))

    # Withholding

    def withhold(self) -> None:
        self._flush()
        self._next, self.withholding = [], True
        self._counts_before = (self.begun, self.completed)

    def release(self) -> None:
        self._flush()
        self._released += self._next
        self._next, self.withholding, self.unclosed = self._released, False, -1

    def discard(self) -> None:
        self._flush()
        self._next, self.withholding = self._released, False
        self.begun, self.completed = self._counts_before

    # Calls

    def start_call(self, name: str, id: str | None) -> None:
        self.add(CallStart(self.begun, id or self._ids.new(name, self.begun), name))
        self._index, self._name, self.sent = self.begun, name, []
        self.begun += 1
        if not self.withholding:
            self.unclosed = self._index

    def write(self, json: str) -> None:
        self._unsent.append(json)

    def end_call(self) -> None:
        self.add(CallEnd(self._index))
        self.completed += 1
        if not self.withholding:
            self.unclosed = -1
        # A few calls are no loop, and to hash a long one costs more than to read it.
        self._uncounted.append((self._name, self.sent))
        if self._identical or len(self._uncounted) > _FEW_CALLS:
            self._count_calls()

    def _count_calls(self) -> None:
        for name, pieces in self._uncounted:
            identity = hash((name, "".join(pieces)))
            count = self._identical[identity] = self._identical.get(identity, 0) + 1
            if count == CALL_LOOP:
                self.report(Note("loop", f"the reply has one call {CALL_LOOP} times", name))
        self._uncounted.clear()

    def drop_call(self) -> None:
        """Tells the caller that the unclosed call, if there is one, must not run."""
        if self.unclosed >= 0:
            self._flush()
            self._released.append(CallDropped(self.unclosed))
            self.unclosed = -1

    def replace_call(self, name: str, id: str | None, json: str) -> None:
        """Writes a call in place of the one being read, going on from what that one has sent."""
        self._flush()
        if self.withholding:
            self._forget_withheld_start()
        elif self.unclosed >= 0:
            sent = "".join(self.sent)
            if name == self._name and json.startswith(sent):
                self.write(json[len(sent) :])
                return
            self.drop_call()
        self.start_call(name, id)
        self.write(json)

    def _forget_withheld_start(self) -> None:
        events = self._next
        for at in range(len(events) - 1, -1, -1):
            if isinstance(events[at], CallEnd):
                break
            if isinstance(events[at], CallStart):
                del events[at:]
                self.begun -= 1
                break
