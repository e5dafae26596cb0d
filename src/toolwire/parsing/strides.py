"""A shortcut through the machine: undamaged markup, from one value to the next, in one match.

Taken marker by marker, `</arg_value><arg_key>path</arg_key><arg_value>` is four steps, and in a
stream each token of it is a step too. A stride does what those steps would. It is derived from
the same states, and it declines, having changed nothing, whenever they might do anything else.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from toolwire.parsing.offer import NO_SIGNATURE
from toolwire.parsing.scanner import compile_on_use
from toolwire.parsing.states import Edge, Gap, LiteralValue, RawValue, State, Text, WordState

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine

_SPACE = r"[ \t\r\n]{0,8}+"
_WORD = r"[\w.-]"
_NAMED_ID = r"[\w.:-]"


class Stride(Struct, frozen=True):
    target: State
    """A value, or the gap after a call."""
    layout: bool = False
    """The template writes whitespace before it."""
    begins_call: bool = False
    # The groups of the match that hold each word, or 0.
    name: int = 0
    named_id: int = 0
    key_again: int = 0
    key: int = 0

    def take(self, machine: Machine, match: re.Match[str]) -> bool:
        call, name, id = machine.call, None, None
        if machine.doubt or machine.draft:
            return False
        if self.name or self.named_id:
            if self.named_id:
                id = match[self.named_id]
            name = machine.format.ids.name_in(id) if id else match[self.name]
            offer = machine.offer
            is_due = call is None if self.begins_call else call is not None and call.name is None
            if not (is_due and name in offer.names and machine.read_calls) or offer.odd_names():
                return False
            signature = offer.signature(name)
        else:
            signature = call.signature if call else NO_SIGNATURE
        if self.key and signature.odd_keys:
            return False
        if self.key_again and not (call and call.key == match[self.key_again]):
            return False
        if not machine.state.leave_for(machine, self):
            return False

        if machine.space:
            machine.take_space()
        if self.begins_call:
            call = machine.begin_call()
        if call:
            if name:
                call.name_as(name, id, signature)
            if self.key:
                call.set_key(match[self.key])
        machine.raw.append(match[0])
        self.target.enter(machine)
        return True


def plan_strides(state: State) -> None:
    """Gives a state its strides, which are worked out when they are first tried."""

    def source() -> str:
        planner = _Planner(state)
        pattern = planner.onward(state, Stride(state), ())
        state.strides = planner.strides
        state.prefixes = state.prefixes | planner.prefixes
        return pattern or ""

    state.strides = {}
    compile_on_use(state, "stride", source, "match")


class _Planner:
    """Builds one pattern for the tree of a state's strides.

    It also matches where the text ends inside a stride; then its last group names no stride.
    """

    def __init__(self, start: State) -> None:
        self.start = start
        self.strides: dict[int | None, Stride] = {}
        self.groups = 0
        self.prefixes: set[str] = set()
        """How strides commonly start, which a set tells sooner than the pattern does."""

    def onward(self, state: State, stride: Stride, path: tuple[Edge, ...]) -> str | None:
        """The pattern from `state` on, or None if no stride goes through it."""
        if path and (isinstance(state, RawValue | LiteralValue) or _ends_a_stride(state)):
            if not self._is_whole(stride, path):
                return None
            self._add_prefixes(path)
            self.groups += 1
            self.strides[self.groups] = structs.replace(stride, target=state)
            return "()"
        if isinstance(state, LiteralValue) or (path and isinstance(state, Text)):
            return None

        groups, lead = self.groups, _SPACE if _skips_space(state) else ""
        if isinstance(state, WordState):
            if not (with_word := self._with_word(state, stride)):
                return None
            stride, lead = with_word
        options = list(self._options(state, stride, path))
        if not options:
            self.groups = groups
            return None
        ending = r"\Z|" if path or lead else ""
        pattern = f"{lead}(?:{ending}{'|'.join(options)})"
        return rf"(?:\Z|{pattern})" if isinstance(state, WordState) else pattern

    def _with_word(self, state: WordState, stride: Stride) -> tuple[Stride, str] | None:
        letters = _NAMED_ID if state.role == "named id" else _WORD
        if any(re.match(letters, spelling) for spelling in state.edges):
            return None
        word = letters + "{1,64}+"
        if state.role in ("number", "name again"):
            return stride, word
        field = state.role.replace(" ", "_")
        if field not in Stride.__struct_fields__ or stride.key or getattr(stride, field):
            return None
        self.groups += 1
        return structs.replace(stride, **{field: self.groups}), f"({word})"

    def _options(self, state: State, stride: Stride, path: tuple[Edge, ...]) -> Iterator[str]:
        edges: list[tuple[str, Edge]] = [*state.edges.items()]
        if isinstance(state, Gap) and state.default:
            edges.append(("", state.default))
        for spelling, edge in edges:
            step = edge.step
            if step.accepted or step.unmarked or step.damage != (False, 0) or edge in path:
                continue
            if step.ends_call and not (isinstance(state, Gap) and state.closes):
                continue
            after = structs.replace(
                stride,
                layout=stride.layout if path else step.layout,
                begins_call=stride.begins_call or step.begins_call,
            )
            if rest := self.onward(edge.target, after, (*path, edge)):
                yield self._marker(state, spelling, edge.consumes) + rest
                if len(spelling) > 1:
                    yield self._unfinished(spelling)

    def _marker(self, state: State, spelling: str, consumes: bool) -> str:
        """Matches a marker only where no longer one can win over it."""
        longer = {
            text[len(spelling)]
            for text in state.scanner.spellings
            if len(text) > len(spelling) and text.startswith(spelling)
        }
        longer |= set() if spelling else set(" \t\r\n")
        pattern = re.escape(spelling) + (f"(?=[^{re.escape(''.join(longer))}])" if longer else "")
        return pattern if consumes else f"(?={pattern})"

    def _unfinished(self, spelling: str) -> str:
        """Matches each start of a marker at the end of the text, and little else."""
        inside = "." if spelling[-1] in spelling[1:-1] else f"[^{re.escape(spelling[-1])}]"
        return rf"{re.escape(spelling[0])}{inside}{{0,{len(spelling) - 2}}}+\Z"

    def _add_prefixes(self, path: tuple[Edge, ...]) -> None:
        if isinstance(self.start, WordState):
            return
        texts = [""]
        for at, edge in enumerate(path[:3]):
            if not edge.consumes:
                break
            spaced = at > 0 or isinstance(self.start, Gap)
            spelling = edge.step.spelling or ""
            layouts = ("", "\n", " ") if spaced else ("",)
            texts = [text + layout + spelling for text in texts for layout in layouts]
            if not isinstance(edge.target, Gap):
                break
        self.prefixes.update(text[:size] for text in texts for size in range(1, len(text)))

    def _is_whole(self, stride: Stride, path: tuple[Edge, ...]) -> bool:
        if stride.begins_call and not (stride.name or stride.named_id):
            return False
        # A raw value's closer is in doubt until a key or a further marker confirms it.
        confirmed = stride.key or any(edge.step.is_tag for edge in path[1:])
        return bool(confirmed) or not isinstance(self.start, RawValue)


def _skips_space(state: State) -> bool:
    """Whether whitespace here is layout, whatever follows. Before a raw value it may be data."""
    if not isinstance(state, Gap):
        return False
    if (edge := state.default) and isinstance(edge.target, RawValue):
        return edge.step.layout or bool(edge.step.repairs)
    return True


def _ends_a_stride(state: State) -> bool:
    return isinstance(state, Gap) and (state.closes or state.final)
