"""Compiles a description into the machine's states, once per format."""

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
from toolwire.syntax import Elements, Format, Literal, Packed, Raw, Word
from toolwire.syntax.format import per_format
from toolwire.syntax.paths import Place, Step, paths, stops

_EVENTS: dict[str, type[Reasoning | Content]] = {"reasoning": Reasoning, "content": Content}


class Automaton:
    """Holds nothing of any reply, so any number of parsers and threads share it."""

    def __init__(self, format: Format) -> None:
        self.format = format
        graph = paths(format)
        self._steps = graph.steps
        self._slots = {place: slot for place in graph.places if (slot := _slot_state(place))}
        self._gaps: dict[Place, Gap] = {}
        self._unconnected: list[Place] = []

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
        self.start_in_reasoning = self._gap(graph.start_in_reasoning)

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
        return self._gaps[place]

    def _edge(self, step: Step) -> Edge:
        if step.to in self._slots:
            return Edge(step, self._slots[step.to])
        match self._steps(step.to):
            case [only] if only.to in self._slots:
                # Where nothing but a slot can follow a marker, its edge goes straight there.
                edge = self._edge(only)
                keeps_layout = isinstance(edge.target, RawValue | Text) and only.layout
                if not edge.eventful and not keeps_layout:
                    return Edge(step, edge.target)
        return Edge(step, self._gap(step.to))

    def _connect(self, state: State, place: Place) -> None:
        edges: dict[str, Edge] = {}
        for step in sorted(self._steps(place), key=lambda step: step.damage):
            spelling = step.spelling or ""
            if spelling not in edges and (spelling.strip() if isinstance(state, Gap) else spelling):
                edges[spelling] = self._edge(step)
        state.connect(edges, self._held, self.format.suffix)
        plan_strides(state)

    def _complete(self, place: Place) -> None:
        gap, steps = self._gaps[place], self._steps(place)
        self._connect(gap, place)
        # Prose comes last, because text that fits nothing else becomes prose anyway.
        slots = [step for step in steps if step.to in self._slots]
        slots.sort(key=lambda step: (isinstance(step.to.item, str), step.damage, not step.layout))
        gap.default = self._edge(slots[0]) if slots else None

        gap.may_close = any(step.ends_call_cleanly for step in steps)
        gap.closes = gap.may_close and all(step.ends_call_cleanly for step in steps)
        gap.last_closer = next((s.spelling for s in steps if self._is_last_closer(s)), None)
        in_call = not gap.closes and any(step.ends_call for step in steps)
        leaves_calls = any(not (step.to.in_calls or step.repairs) for step in steps)
        gap.final = not place.in_calls or (leaves_calls and not in_call)
        sound = [step for step in steps if not step.repairs]
        gap.after_calls = bool(sound) and all(self._closes_calls(step) for step in sound)
        gap.home = None
        if gap.final and not isinstance(place.item, Word):
            prose = [step.to for step in slots if isinstance(step.to.item, str)]
            gap.home = self._prose(prose[0]) if prose else self.content

    def _closes_calls(self, step: Step) -> bool:
        onward = self._steps(step.to)
        in_call = any(later.ends_call for later in (step, *onward))
        return step.is_tag and not in_call and any(not later.to.in_calls for later in onward)

    def _is_last_closer(self, step: Step) -> bool:
        """Whether the end of the turn can stand in for the step. For punctuation it cannot."""
        if step.repairs or step.ends_call or not step.is_tag:
            return False
        return any(after.ends_call_cleanly for after in self._steps(step.to))

    def _id_may_follow(self, place: Place) -> bool:
        reached = [place]
        for at in reached:
            onward = (step.to for step in self._steps(at) if not step.ends_call)
            reached += [to for to in dict.fromkeys(onward) if to not in reached]
        return any(isinstance(at.item, Word) and at.item.role == "id" for at in reached)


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


@per_format
def automaton(format: Format) -> Automaton:
    return Automaton(format)
