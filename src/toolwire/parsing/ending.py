"""What the end of the text does to whatever the machine was reading."""

from toolwire.events import Note
from toolwire.parsing.machine import MISSING_CLOSER, Machine
from toolwire.parsing.states import Gap, Text, WordState

_MARKUP = ("<", "[", "]")


def conclude(machine: Machine, stopped: bool) -> None:
    """`stopped` is whether the model ended its turn, as opposed to being cut off."""
    machine.striding = False  # A stride would wait for the rest of itself.
    if machine.held:
        machine.run(machine.held)
        match = machine.automaton.turn_ends.search(machine.held)
        if match and not machine.held[match.end() :].strip():
            machine.held = machine.held[: match.start()]
    while not _ends(machine, stopped):
        doubt, held = machine.doubt, machine.held
        machine.fail()
        if doubt and doubt.guessed and held:
            # A guessed closer consumes nothing, so the same text would raise the same guess.
            doubt.value.data(machine, held[0])
            held = held[1:]
        machine.run(held)


def _ends(machine: Machine, stopped: bool) -> bool:
    """Ends the reply, or returns False if the latest guess has to be taken back first."""
    state = machine.state
    if isinstance(state, Text):
        _end_prose(machine, state, stopped)
        return True
    if machine.draft and not stopped:
        return False
    if _ends_calls(machine, stopped):
        machine.draft = False
        machine.settle(machine.automaton.content)
        return True
    if machine.draft:
        return False
    if machine.doubt and isinstance(state, WordState):
        return False  # What looked like a key may hold the value's real closer.
    if not _is_cut_call(machine, stopped):
        return False
    _cut(machine, "the text ends inside a call")
    return True


def _end_prose(machine: Machine, state: Text, stopped: bool) -> None:
    cut_marker = not stopped and _is_markup(machine.held)
    if machine.held and not cut_marker:
        state.say(machine, machine.held)
    state.leave(machine, layout=False)
    if cut_marker:
        _cut(machine, "the text ends inside a marker")


def _ends_calls(machine: Machine, stopped: bool) -> bool:
    """Completes the calls, if the text holds enough of them."""
    state, rest = machine.state, machine.held
    if machine.draft and (closer := machine.automaton.reasoning_closers.search(rest)):
        rest = rest[: closer.start()]
    if isinstance(state, WordState):
        if machine.call:  # Only a call without arguments can end with a word: its name.
            named = stopped and state.then.last_closer and rest.strip() in machine.offer.names
            if not (named and state.accept(machine, rest)):
                return False
            rest = ""
        state = state.then
    if not isinstance(state, Gap) or rest.strip():
        return False
    ends = _ends_call if machine.call else _ends_after_call
    return ends(machine, state, stopped)


def _ends_call(machine: Machine, gap: Gap, stopped: bool) -> bool:
    guessed = machine.doubt is not None and machine.doubt.guessed
    if gap.closes:
        if guessed and not stopped:
            return False
    elif guessed or not stopped or not (gap.last_closer or gap.may_close):
        return False
    elif gap.last_closer:
        if machine.unmarked:  # With neither opener nor closer, nothing shows that it is a call.
            return False
        machine.repairs.append(f"{gap.last_closer} is missing")
    return (machine.doubt is None or machine.confirm()) and machine.end_call()


def _ends_after_call(machine: Machine, gap: Gap, stopped: bool) -> bool:
    # A separator after the last call is let go. An opener is not.
    markup = "" if gap.final else "".join(machine.raw[machine.call_end :]).strip()
    if markup and not (machine.calls and markup in (",", ";")):
        return False
    if machine.out is not machine.events and not (stopped and machine.out):
        return False
    if stopped and not gap.final:
        machine.repairs.append(MISSING_CLOSER)
    return True


def _is_cut_call(machine: Machine, stopped: bool) -> bool:
    """Whether unfinished markup is the start of a call, as opposed to prose."""
    call, state, offer = machine.call, machine.state, machine.offer
    if not machine.read_calls:
        return False
    if machine.unclosed is not None or (call and call.name in offer.names):
        return True
    markup, rest = "".join(machine.raw).strip(), machine.held.strip()
    role = state.role if isinstance(state, WordState) else None
    if role == "stray" and rest and rest[0] not in _MARKUP:
        return False
    naming = role in ("name", "name again") and offer.has_name_starting(rest)
    proper = bool(markup) and not machine.weak
    if stopped:  # A turn may end by mentioning an opener, and with a word after it.
        return proper and (markup not in machine.format.markers or naming or rest[:1] in _MARKUP)
    if not markup and role is None:
        return rest[:1] in _MARKUP
    return proper or naming or (not machine.unmarked and _is_markup(markup))


def _is_markup(text: str) -> bool:
    """Whether the start of a marker is more than ordinary text might end with."""
    return len(text) > 2 and text[0] in _MARKUP


def _cut(machine: Machine, message: str) -> None:
    machine.raw += *machine.space, machine.held
    machine.drop(Note("truncated", message, "".join(machine.raw)))
    machine.forget("dropped")
