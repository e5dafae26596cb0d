"""One call while it is read: turns its name, keys and values into events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toolwire.codecs import elements, literal
from toolwire.codecs.jsontext import load, members, quote
from toolwire.codecs.typed import Members, Reading
from toolwire.events import Arguments, CallStart, Note
from toolwire.parsing.offer import Signature
from toolwire.schema import Schema
from toolwire.syntax import JSON, STRING, Elements, Raw, Word

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine

KEY_LOOP = 32
"""Times one key comes in a call before that is reported as a loop."""
_WAIT_FOR_ID = 1024
"""Characters of arguments that are held back in case the call's id follows them."""
_WRAPPERS = frozenset({"arguments", "input", "parameters"})


class OpenCall:
    """Its JSON is only ever appended to. A value that cannot be written yet is written later."""

    name: str | None = None
    id: str | None = None
    index = -1
    """Set once the call's start is reported."""
    key: str | None = None
    """The key whose value comes next."""
    header = ""
    held_size = 0
    wrapper: tuple[str, str] | None = None
    """A first argument that may turn out to hold all of them."""
    members: Members | None = None
    schemas: list[Schema]
    """What the schema of the open value may be."""
    separator = "{"

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.counts: dict[str, int] = {}
        self.held: list[str] = []
        """JSON that came before the call could start."""
        self.given: dict[str, Reading] = {}
        self.undecided: dict[str, None] = {}
        """Keys whose type depends on which branch of a union the other arguments select."""

    @property
    def signature(self) -> Signature:
        return self.machine.offer.signature(self.name)

    # Name and id. These return whether the call can still be one.

    def set_name(self, word: Word, name: str) -> bool:
        machine, offer = self.machine, self.machine.offer
        damaged = bool(machine.repairs)
        if word.role == "named id":
            name = self._name_in(name)
        elif word.dotted and name not in offer.names and name.rpartition(".")[0] in offer.names:
            name = name.rpartition(".")[0]
            machine.repairs.append("the name has a suffix")
        if not name or self.name is not None or not machine.read_calls:
            return False
        self.name = name
        nothing_offered = offer.known and not offer.names
        return name in offer.names or not (damaged or (machine.unmarked and nothing_offered))

    def _name_in(self, id: str) -> str:
        machine, ids = self.machine, self.machine.format.ids
        if name := ids.name_in(id):
            self.id = id
            return name
        machine.repairs.append("the id is mangled")
        prefix = ids.form.partition("{")[0]
        if name := ids.name_in(prefix + id):
            self.id = prefix + id
            return name
        return machine.offer.name_in_mangled(id, prefix) or ""

    def start(self) -> None:
        machine, name = self.machine, self.name
        if name is None or self.index >= 0:
            return
        self.index = index = machine.number_call()
        ids, id = machine.format.ids, self.id
        if id is None or not ids.fits(id, name):
            if id is not None:
                machine.repairs.append("the id is mangled")
            id = ids.new(name, index)
        machine.out.append(CallStart(index, id, name))
        if name not in machine.offer.names and machine.offer.known:
            machine.out.append(Note("unknown_tool", "no such tool was offered", name))
        if self.held:
            machine.out.append(Arguments(index, "".join(self.held)))

    # Arguments

    def write(self, json: str) -> None:
        if self.index >= 0:
            self.machine.out.append(Arguments(self.index, json))
            return
        self.held.append(json)
        self.held_size += len(json)
        if self.held_size > _WAIT_FOR_ID:
            self.start()

    def set_key(self, key: str) -> None:
        if self.wrapper:
            self._write_wrapper()
        self.key = key
        count = self.counts[key] = self.counts.get(key, 0) + 1
        if count == 2:
            self.machine.out.append(Note("repeated_key", "the last value of a key wins", key))
        elif count == KEY_LOOP:
            self.machine.events.append(Note("loop", f"a call has one key {KEY_LOOP} times", key))

    def expects(self, key: str) -> bool:
        keys = self.signature.keys
        return key not in self.counts and (key in keys or not keys)

    def may_be_wrapper(self) -> bool:
        if self.key not in _WRAPPERS or self.separator != "{" or len(self.counts) > 1:
            return False
        return self.name is None or not (
            self.key in self.signature.keys or self.signature.open_ended
        )

    def begin(self, key: str, json: str = "") -> None:
        """Writes a key and the start of its value."""
        self.write(f"{self.separator}{quote(key)}: {json}")
        self.separator = ", "

    def add(self, key: str, json: str) -> None:
        """Takes a whole value for the key that was set."""
        if key in _WRAPPERS and self.may_be_wrapper():
            self.wrapper = key, json
        else:
            self.begin(key, json)

    def open_raw(self, node: Raw | Elements) -> bool:
        """Whether the value can only be a string, in which case it is begun."""
        self.start()
        if (key := self.key) is None or self.name is None:
            self.schemas = []
            return False
        schemas = self.schemas = self._members().candidates(key)
        if isinstance(node, Raw) and node.types == STRING:
            only_string = all(
                schema.types == STRING or schema.admits_any_string for schema in schemas
            )
        else:
            announced = isinstance(node, Raw) and node.types is not None
            only_string = not announced and len(schemas) == 1 and schemas[0].types == STRING
        if only_string and not (key in _WRAPPERS and self.may_be_wrapper()):
            self.undecided.pop(key, None)
            self.begin(key, '"')
            return True
        return False

    def _members(self) -> Members:
        if self.members is None:
            self.members = Members(self.signature.branches)
        return self.members

    def close_raw(self, node: Raw | Elements, pieces: list[str], streamed: bool) -> None:
        key = self.key
        assert key is not None
        members = self._members()
        in_union = len(members.branches) > 1
        if streamed:
            self.write('"')
            if in_union:
                self.given[key] = reading = Reading("".join(pieces), STRING)
                members.narrow(key, reading)
        else:
            text = "".join(pieces)
            is_raw = isinstance(node, Raw)
            reading = Reading.of(text, node) if is_raw else elements.read(text, node.prefix)  # type: ignore[arg-type, union-attr]
            schemas = self.schemas or members.candidates(key)
            if in_union:
                self.given[key] = reading
                members.narrow(key, reading)
            if len(schemas) > 1:
                self.undecided[key] = None
            else:
                self.undecided.pop(key, None)
                self._add_typed(key, reading, schemas[0] if schemas else None)
        self.key = None

    def _add_typed(self, key: str, reading: Reading, schema: Schema | None) -> None:
        json = reading.to_json(schema)
        if json is reading.json:
            if reading.foreign:
                self.machine.repairs.append("a value is not spelled as the format spells it")
        elif reading.announced and reading.announced != STRING:
            self.machine.repairs.append("a string is not marked as one")
        self.add(key, json)

    def unpack(self, json: str) -> bool:
        """Takes all the arguments from one JSON value, if it holds them."""
        if (arguments := _arguments_in(json)) is None:
            return False
        for key, value in arguments:
            self.set_key(key)
            self.add(key, value)
        self.key = None
        return True

    def _write_wrapper(self) -> None:
        assert self.wrapper
        (key, json), self.wrapper = self.wrapper, None
        self.begin(key, json)

    def complete(self) -> bool:
        """Writes the rest, but for the last brace. Returns whether this is a call."""
        machine = self.machine
        if self.name is None:
            return False
        doubtful = machine.unmarked or machine.repairs
        if doubtful and not self.counts and self.name not in machine.offer.names:
            return False
        self.start()
        if self.undecided:
            members = self._members()
            members.select(self.given)
            for key in self.undecided:
                self._add_typed(key, self.given[key], members.selected(key))
        if self.wrapper:
            self._unwrap(*self.wrapper)
        return True

    def _unwrap(self, key: str, json: str) -> None:
        signature, inner = self.signature, _arguments_in(json)
        wraps = key not in signature.keys and not signature.open_ended and json != "null"
        if not wraps or inner is None or any(key not in signature.keys for key, _ in inner):
            self._write_wrapper()
            return
        self.machine.repairs.append("the arguments are wrapped once more")
        self.wrapper = None
        self.unpack(json)


def _arguments_in(json: str) -> list[tuple[str, str]] | None:
    """The members of an object, or of one in a string. Null and "" have none."""
    if json.startswith('"'):
        reader = literal.read_whole(load(json).strip() or "null", JSON)
        json = "".join(reader.out) if reader.expect == literal.DONE else ""
    if json == "null":
        return []
    return list(members(json)) if json.startswith("{") else None
