"""Compiles a description into the machine's states, once per format."""

from functools import cache

from toolwire.events import Content, Reasoning
from toolwire.parsing.scanner import Scanner
from toolwire.parsing.states import (
    Edge,
    ElementsValue,
    Gap,
    LiteralValue,
    RawValue,
    State,
    Text,
    WordState,
)
from toolwire.parsing.strides import plan_strides
from toolwire.syntax import Ahead, Elements, Format, Literal, Marker, Packed, Raw, Word
from toolwire.syntax.paths import Place, Step, paths, stops

_EVENTS: dict[str, type[Reasoning | Content]] = {"reasoning": Reasoning, "content": Content}


class Automaton:
    """Immutable once built, so any number of parsers and threads share it."""

    def __init__(self, format: Format) -> None:
        self.format = format
        self._paths = graph = paths(format)
        self._steps = {place: graph.steps(place) for place in graph.places}
        self._slots = {place: slot for place in graph.places if (slot := _slot_state(place))}
        self._gaps: dict[Place, Gap] = {}
        self._unconnected: list[Place] = []
        self._check_slots()

        # An end-of-turn token is held as if it began a marker, and dropped if the text ends.
        self._held = [token + end + "\0" for token in format.end_of_turn for end in ("\n", "\r\n")]
        self.turn_ends: Scanner[bool] = Scanner(
            dict.fromkeys(format.end_of_turn, True), self._held, format.suffix
        )
        self.reasoning_closers: Scanner[bool] = Scanner(
            dict.fromkeys(stops(format, "reasoning"), True), (), format.suffix
        )
        self.content = self._prose(graph.prose["content"])
        self.start = self._gap(graph.start)
        self.start_in_reasoning = self._gap(
            graph.start_in_reasoning if format.reasoning else graph.start
        )

        for place, state in self._slots.items():
            self._connect(state, place)
            if isinstance(state, WordState | LiteralValue):
                state.then = self._gap(place)
            if isinstance(state, LiteralValue):
                state.id_may_follow = format.ids.strict and self._id_may_follow(place)
        while self._unconnected:
            self._complete(self._unconnected.pop())

    def _prose(self, place: Place) -> Text:
        state = self._slots[place]
        assert isinstance(state, Text)
        return state

    def _gap(self, place: Place) -> Gap:
        """The state after a marker, or after a slot that needs none to end it."""
        if place not in self._gaps:
            self._gaps[place] = Gap()
            self._unconnected.append(place)
            if place not in self._steps:
                self._steps[place] = self._paths.steps(place)
        return self._gaps[place]

    def _edge(self, step: Step) -> Edge:
        if step.to in self._slots:
            return Edge(step, self._slots[step.to])
        match self._steps[step.to]:
            case [only] if only.to in self._slots:
                # Where nothing but a slot can follow a marker, its edge goes straight there.
                edge = self._edge(only)
                keeps_layout = isinstance(edge.target, RawValue | Text) and only.layout
                if not edge.eventful and not keeps_layout:
                    return Edge(step, edge.target)
        return Edge(step, self._gap(step.to))

    def _connect(self, state: State, place: Place) -> None:
        chosen: dict[str, Step] = {}
        for step in sorted(self._steps[place], key=_damage):
            if not (spelling := step.spelling) or (isinstance(state, Gap) and spelling.isspace()):
                continue
            first = chosen.setdefault(spelling, step)
            if first.to is not step.to and _damage(first) == _damage(step) == (False, 0):
                self._refuse(f"{spelling!r} and {spelling!r} lead different ways", place)
        if not chosen and isinstance(state, WordState | RawValue):
            self._refuse("no marker ends it", place)
        edges = {spelling: self._edge(step) for spelling, step in chosen.items()}
        state.connect(edges, self._held, self.format.suffix)
        plan_strides(state)

    def _complete(self, place: Place) -> None:
        gap, steps = self._gaps[place], self._steps[place]
        self._connect(gap, place)
        # Prose comes last, because text that fits nothing else becomes prose anyway.
        slots = [step for step in steps if step.to in self._slots]
        slots.sort(key=lambda step: (isinstance(step.to.item, str), _damage(step), not step.layout))
        gap.default = self._edge(slots[0]) if slots else None

        gap.closes = bool(steps) and all(s.ends_call and not s.last_repairs for s in steps)
        gap.may_close = any(s.ends_call and not s.last_repairs for s in steps)
        gap.final = not place.in_calls or (
            (gap.closes or not any(step.ends_call for step in steps))
            and any(self._leaves_calls(step) for step in steps)
        )
        gap.last_closer = next((s.spelling for s in steps if self._edge_ends_call(s)), None)
        gap.home = None
        if gap.final and not isinstance(place.item, Word):
            prose = [step.to for step in slots if isinstance(step.to.item, str)]
            gap.home = self._prose(prose[0]) if prose else self.content

    def _leaves_calls(self, step: Step) -> bool:
        return not step.to.in_calls and not step.repairs

    def _edge_ends_call(self, step: Step) -> bool:
        """Whether the step is to a call's last closer. Punctuation is never supplied."""
        if step.repairs or step.ends_call or not isinstance(step.to.item, Marker):
            return False
        after = self._steps[step.to]
        return len(step.to.item.text) > 2 and any(s.ends_call and not s.last_repairs for s in after)

    def _id_may_follow(self, place: Place) -> bool:
        reached = [place]
        for at in reached:
            onward = (step.to for step in self._steps[at] if not step.ends_call)
            reached += [to for to in dict.fromkeys(onward) if to not in reached]
        return any(isinstance(at.item, Word) and at.item.role == "id" for at in reached)

    def _check_slots(self) -> None:
        words = {place.item.role for place in self._slots if isinstance(place.item, Word)}
        if not any(step.ends_call for steps in self._steps.values() for step in steps):
            raise ValueError(f"format {self.format.name}: `calls` holds no Call")
        if words.isdisjoint(("name", "named id")):
            raise ValueError(f"format {self.format.name}: its Call holds no name")
        for place, steps in self._steps.items():
            slots = {s.to for s in steps if isinstance(s.to.item, Raw | Literal) and not s.repairs}
            if len(slots) > 1:
                self._refuse("no marker tells its two values apart", place)
            if isinstance(place.item, Raw | Elements | str):
                self._check_progress(steps)

    def _check_progress(self, steps: list[Step]) -> None:
        """Text that ends a slot without being consumed would end it again, for ever."""
        for step in steps:
            if isinstance(ahead := step.to.item, Ahead):
                following = [after.to.item for after in self._steps[step.to]]
                markers = tuple(item.text for item in following if isinstance(item, Marker))
                if not ahead.text.lstrip().startswith(markers):
                    self._refuse("no marker reads what is ahead", step.to)

    def _refuse(self, problem: str, place: Place) -> None:
        item = place.item
        where = (
            repr(item.text if isinstance(item, Marker | Ahead) else item) if item else "the start"
        )
        raise ValueError(f"format {self.format.name} is ambiguous after {where}: {problem}")


def _slot_state(place: Place) -> State | None:
    match place.item:
        case str(kind):
            return Text(_EVENTS.get(kind))
        case Word() as word:
            return WordState(word)
        case Raw() as raw:
            return RawValue(raw)
        case Elements() as elements:
            return ElementsValue(elements)
        case Literal() | Packed() as literal:
            return LiteralValue(literal)
    return None


def _damage(step: Step) -> tuple[bool, int]:
    return step.draft, len(step.repairs) + len(step.last_repairs)


@cache
def automaton(format: Format) -> Automaton:
    return Automaton(format)
