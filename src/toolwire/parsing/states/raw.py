"""Values that run to a closing marker."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from toolwire.codecs import elements
from toolwire.codecs.jsontext import escape
from toolwire.codecs.typed import ENTITIES, Reading, TooDeep, unescape
from toolwire.parsing.states.base import Edge, Lane, State
from toolwire.syntax import Elements, Raw

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine
    from toolwire.parsing.strides import Stride


class RawValue(State):
    """A value that can only be a string is passed on as it comes. Any other is typed at its end."""

    __slots__ = ("closers", "raw")

    def __init__(self, raw: Raw) -> None:
        self.raw = raw

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect(edges, ENTITIES if self.raw.entities else (), suffix)
        self.closers = tuple(text for text, edge in edges.items() if edge.step.is_tag)

    def enter(self, machine: Machine) -> None:
        call = machine.call
        assert call
        machine.state = self
        call.value_start, call.depth = len(machine.raw), 0
        call.open_raw(self.raw.types)
        if machine.out is machine.events:
            machine.lane = Lane.RAW_STRING if call.streaming else Lane.RAW_HELD
            machine.guard, machine.other_guard = self.guards

    def read(self, machine: Machine, text: str, position: int, end: int) -> int:
        start, stop, edge = self.scanner.next(text, position, end)
        if start > position:
            self.data(machine, text[position:start])
        if edge is None:
            return ~start
        if edge.consumes:
            return self._close(machine, edge, text, (start, stop, end))
        if text[start] > " " and machine.raw[-1][-1:] in " `":
            # A tag in mid-sentence is being talked about. It does not show a missing closer.
            self.data(machine, text[start])
            return start + 1
        return machine.close_in_doubt(self, edge, text, start, start)

    def _close(self, machine: Machine, edge: Edge, text: str, span: tuple[int, int, int]) -> int:
        start, stop, end = span
        if (reached := machine.stride(text, start, end)) is not None:
            return reached
        return machine.close_in_doubt(self, edge, text, start, stop)

    def data(self, machine: Machine, text: str) -> None:
        call = machine.call
        assert call
        machine.raw.append(text)
        if call.streaming:
            call.write(escape(unescape(text) if self.raw.entities else text))
        if machine.out is machine.events:
            machine.lane = Lane.RAW_STRING if call.streaming else Lane.RAW_HELD

    def finish(self, machine: Machine, end: int) -> bool:
        """Completes the value, which ends at `machine.raw[end]`, unless it is nested too deep."""
        call = machine.call
        assert call
        text = "".join(machine.raw[call.value_start : end])
        try:
            if not call.streaming and text.rstrip().endswith(self.closers):
                text = self._without_doubled_closer(machine, text)
            call.close_raw(text, self._read_whole)
        except TooDeep:
            return False
        return True

    def _without_doubled_closer(self, machine: Machine, text: str) -> str:
        """A closer after a number, say, can only be doubled. After other text it may be data."""
        bare = text.rstrip()
        closer = max(filter(bare.endswith, self.closers), key=len)
        if not self._read_whole(shorter := bare.removesuffix(closer)).type:
            return text
        machine.repairs.append("a value's closer is doubled")
        return shorter

    def _read_whole(self, text: str) -> Reading:
        return Reading.of(text, self.raw)

    def leave_for(self, machine: Machine, stride: Stride) -> bool:
        if not self.finish(machine, len(machine.raw)):
            return False
        machine.lane = Lane.CLOSED
        return True


class ElementsValue(RawValue):
    """A raw value that ends at the first closing tag that nothing inside it has opened."""

    __slots__ = ("prefix",)

    def __init__(self, node: Elements) -> None:
        super().__init__(Raw())
        self.prefix = node.prefix

    def connect(self, edges: dict[str, Edge], held: Iterable[str], suffix: str) -> None:
        super().connect({**edges, self.prefix: next(iter(edges.values()))}, held, suffix)
        self.edges = edges  # The bare prefix only has to be found; `_close` takes no edge at it.

    def _close(self, machine: Machine, edge: Edge, text: str, span: tuple[int, int, int]) -> int:
        call = machine.call
        assert call
        start, stop, _ = span
        opens = stop - start == len(self.prefix)
        if not opens and call.depth == 0:
            return super()._close(machine, edge, text, span)
        call.depth += 1 if opens else -1
        self.data(machine, text[start:stop])
        return stop

    def _read_whole(self, text: str) -> Reading:
        return elements.read(text, self.prefix)

    def leave_for(self, machine: Machine, stride: Stride) -> bool:
        call = machine.call
        return bool(call and call.depth == 0) and super().leave_for(machine, stride)
