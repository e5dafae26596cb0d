"""Values that show their own end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from toolwire.codecs.jsontext import value_end
from toolwire.codecs.literal import DONE, LiteralReader
from toolwire.events import Arguments, Event
from toolwire.parsing.call import FOREIGN_VALUE
from toolwire.parsing.states.base import Edge, Lane, State, skip_space
from toolwire.syntax import JSON, Literal, Packed

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine
    from toolwire.parsing.states.gap import Gap


class LiteralValue(State):
    __slots__ = ("_lanes", "dialect", "id_may_follow", "is_json", "packed", "then")

    then: Gap
    id_may_follow: bool

    def __init__(self, node: Literal | Packed) -> None:
        self.packed = isinstance(node, Packed)
        self.dialect = dialect = node.dialect if isinstance(node, Literal) else JSON
        self.is_json = dialect.quote == '"' and not dialect.python
        # The lane and its guards, by what closes the string that is open.
        self._lanes = dict.fromkeys(("", "'''", '"""'), (Lane.LITERAL, "", ""))
        self._lanes["'"] = Lane.RAW_STRING, "'", "\\"
        self._lanes[dialect.quote] = Lane.RAW_STRING, dialect.quote[0], "\\"
        self._lanes['"'] = Lane.JSON_STRING, '"', '"' if self.is_json else "\\"

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect({}, (), "")
        self.prefixes = {" "}
        self.streams = True

    def enter(self, machine: Machine) -> None:
        call = machine.call
        assert call
        machine.state = self
        call.reader, call.value_start = None, len(machine.raw)
        call.open_literal(self.id_may_follow)
        if call.streaming and call.index >= 0 and machine.out is machine.events:
            machine.lane, machine.guard = Lane.LITERAL, ""

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        call = machine.call
        assert call
        if (reader := call.reader) is None:
            if self.is_json and end - position > 32 and machine.may_scan:
                # A shortcut, since valid JSON passes through the reader unchanged.
                start = skip_space(text, position, end).end()
                stop = value_end(text, start)
                if stop is not None and stop < end and text[stop] in ",}) \n":
                    machine.raw.append(text[position:stop])
                    call.write_literal(text[start:stop])
                    machine.lane = Lane.CLOSED
                    self._close(machine)
                    return stop
                machine.may_scan = False
            reader = call.reader = LiteralReader(self.dialect)
        return self._after(machine, reader, text, position, reader.read(text, position, end))

    def stream(self, machine: Machine, chunk: str) -> list[Event]:
        call = machine.call
        assert call
        if (reader := call.reader) is None:
            reader = call.reader = LiteralReader(self.dialect)
        size = len(chunk)
        stop = reader.read(chunk, 0, size)
        if stop < size or reader.expect >= DONE:
            return machine.release(chunk, self._after(machine, reader, chunk, 0, stop))
        machine.raw.append(chunk)
        machine.lane, machine.guard, machine.other_guard = self._lanes[reader.quote]
        if json := "".join(reader.out):
            reader.out.clear()
            return [Arguments(machine.index, json)]
        return []

    def _after(
        self, machine: Machine, reader: LiteralReader, text: str, position: int, stop: int
    ) -> int:
        call = machine.call
        assert call
        machine.raw.append(text[position:stop])
        if out := reader.out:
            call.write_literal("".join(out))
            out.clear()
        if reader.expect < DONE:
            if call.streaming and call.index >= 0 and machine.out is machine.events:
                machine.lane, machine.guard, machine.other_guard = self._lanes[reader.quote]
            return ~stop
        machine.lane = Lane.CLOSED
        if reader.expect > DONE:
            machine.fail()
            return stop
        if reader.repaired:
            machine.repairs.append(FOREIGN_VALUE)
        self._close(machine)
        return stop

    def _close(self, machine: Machine) -> None:
        assert machine.call
        if machine.call.close_literal(self.packed):
            self.then.enter(machine)
        else:
            machine.fail()
