"""One call while it is read: turns its name, keys and values into events."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from toolwire.codecs import literal
from toolwire.codecs.jsontext import MAX_DEPTH, encodable, load, members, quote
from toolwire.codecs.typed import Members, Reading
from toolwire.events import Arguments, CallStart, Note
from toolwire.parsing.offer import Signature
from toolwire.schema import Schema
from toolwire.syntax import JSON, STRING, Word

if TYPE_CHECKING:
    from toolwire.parsing.machine import Machine

KEY_LOOP = 32
"""Times one key comes in a call before that is reported as a loop."""
FOREIGN_VALUE = "a value is not spelled as the format spells it"
_MANGLED_ID = "the id is mangled"
_WAIT_FOR_ID = 1024
"""Characters of arguments that are held back in case the call's id follows them."""
_WRAPPERS = frozenset({"arguments", "input", "parameters"})


class OpenCall(Struct, eq=False):
    """Its JSON is only ever appended to. A value that cannot be written yet is written later.

    Methods that return a bool say whether this can still be a call.
    """

    machine: Machine
    signature: Signature
    name: str | None = None
    id: str | None = None
    index: int = -1
    """Set once the call's start is reported."""
    early: list[str] = []
    """JSON that came before that."""
    early_size: int = 0
    separator: str = "{"
    """What the next key comes after."""
    counts: dict[str, int] = {}
    wrapper: tuple[str, str] | None = None
    """A first argument that may turn out to hold all of them."""
    header: str = ""
    digest: int = 0
    """A hash of the keys and values so far."""

    # In a union of objects: the raw values so far, and the keys whose type the others decide.
    members: Members | None = None
    undecided: dict[str, None] = {}

    # The open value.
    key: str | None = None
    streaming: bool = False
    value_start: int = 0
    schemas: list[Schema] = []
    depth: int = 0
    reader: literal.LiteralReader | None = None
    pieces: list[str] = []

    # Name and id

    def set_name(self, word: Word, name: str) -> bool:
        machine, offer = self.machine, self.machine.offer
        damaged, id = bool(machine.repairs), self.id
        if word.role == "named id":
            name, id = self._name_and_id(name)
        elif word.dotted and name not in offer.names and name.rpartition(".")[0] in offer.names:
            name = name.rpartition(".")[0]
            machine.repairs.append("the name has a suffix")
        if not name or self.name is not None or not machine.read_calls:
            return False
        self.name_as(name, id, offer.signature(name))
        nothing_offered = offer.known and not offer.names
        return name in offer.names or not (damaged or (machine.unmarked and nothing_offered))

    def _name_and_id(self, id: str) -> tuple[str, str | None]:
        machine, ids = self.machine, self.machine.format.ids
        if name := ids.name_in(id):
            return name, id
        machine.repairs.append(_MANGLED_ID)
        prefix = ids.form.partition("{")[0]
        if name := ids.name_in(prefix + id):
            return name, prefix + id
        return machine.offer.name_in_mangled(id, prefix) or "", None

    def name_as(self, name: str, id: str | None, signature: Signature) -> None:
        self.name, self.id, self.signature = name, id or self.id, signature
        if len(signature.branches) > 1:
            self.members = Members(signature.branches)

    def set_id(self, id: str) -> None:
        if self.machine.format.ids.fits(id, self.name or ""):
            self.id = id
        else:
            self.machine.repairs.append(_MANGLED_ID)

    def _start(self) -> None:
        machine, name = self.machine, self.name
        if name is None:
            return
        self.index = index = machine.number_call()
        machine.out.append(CallStart(index, self.id or machine.format.ids.new(name, index), name))
        if name not in machine.offer.names and machine.offer.known:
            machine.out.append(Note("unknown_tool", "no such tool was offered", name))
        if self.early:
            machine.out.append(Arguments(index, "".join(self.early)))

    # Keys, and the JSON around values

    def write(self, json: str) -> None:
        if self.index >= 0:
            self.machine.out.append(Arguments(self.index, json))
            return
        self.early.append(json)
        self.early_size += len(json)
        if self.early_size > _WAIT_FOR_ID:
            self._start()

    def set_key(self, key: str) -> None:
        if self.wrapper:
            self._write_wrapper()
        self.key = key
        counts = self.counts
        count = counts[key] = counts.get(key, 0) + 1
        if count == 2:
            self.machine.out.append(Note("repeated_key", "the last value of a key wins", key))
        elif count == KEY_LOOP:
            self.machine.events.append(Note("loop", f"a call has one key {KEY_LOOP} times", key))

    def expects(self, key: str) -> bool:
        keys = self.signature.keys
        return key not in self.counts and (key in keys or not keys)

    def _begin(self, key: str, json: str) -> None:
        self.write(f"{self.separator}{quote(key)}: {json}")
        self.separator = ", "

    def _add(self, key: str, json: str) -> None:
        if key in _WRAPPERS and self._may_wrap(key):
            self.wrapper = key, json
        else:
            self._begin(key, json)

    # Raw values

    def open_raw(self, announced: frozenset[str] | None) -> None:
        if self.index < 0:
            self._start()
        if (key := self.key) is None:
            self.schemas, self.streaming = [], False
            return
        members = self.members
        self.schemas = schemas = members.candidates(key) if members else self.signature.schemas(key)
        if announced is None:
            only_string = len(schemas) == 1 and schemas[0].types == STRING
        elif only_string := announced == STRING:
            for schema in schemas:
                only_string &= schema.types == STRING or schema.admits_any_string
        self.streaming = only_string and not (key in _WRAPPERS and self._may_wrap(key))
        if self.streaming:
            self._begin(key, '"')

    def close_raw(self, text: str, read: Callable[[str], Reading]) -> None:
        key, members = self.key, self.members
        assert key is not None
        if self.streaming and not members:
            self.write('"')
        else:
            is_long_string = self.streaming and len(text) > MAX_DEPTH
            self._close_typed(key, Reading(text, STRING) if is_long_string else read(text))
        self.digest, self.key = hash((self.digest, key, text)), None

    def _close_typed(self, key: str, reading: Reading) -> None:
        members = self.members
        schemas = self.schemas or (
            members.candidates(key) if members else self.signature.schemas(key)
        )
        if members:
            members.narrow(key, reading)
            self.undecided.pop(key, None)
        if self.streaming:
            self.write('"')
        elif len(schemas) > 1:
            self.undecided[key] = None
        else:
            self._add_typed(key, reading, schemas[0] if schemas else None)

    def _add_typed(self, key: str, reading: Reading, schema: Schema | None) -> None:
        json = reading.to_json(schema)
        if json is reading.json:
            if reading.foreign:
                self.machine.repairs.append(FOREIGN_VALUE)
        elif reading.announced and reading.announced != STRING:
            self.machine.repairs.append("a string is not marked as one")
        self._add(key, json)

    # Literals

    def open_literal(self, id_may_follow: bool) -> None:
        if self.index < 0 and (self.id or not id_may_follow):
            self._start()
        key = self.key
        self.streaming = key is not None and not (key in _WRAPPERS and self._may_wrap(key))
        if key is not None and self.streaming:
            self._begin(key, "")

    def write_literal(self, json: str) -> None:
        if not self.streaming:
            self.pieces.append(json)
        elif json:
            self.write(json)

    def close_literal(self, packed: bool) -> bool:
        key, self.key = self.key, None
        self.digest = hash(
            (self.digest, key, "".join(self.machine.raw[self.value_start :]).strip())
        )
        if self.streaming:
            return True
        json, self.pieces = "".join(self.pieces), []
        if packed:
            return self._unpack(json)
        if key is not None:
            self._add(key, json)
            return True
        # This is some other member of the call. If it holds arguments, it cannot be skipped.
        return json[0] != "{" and self.header not in self.signature.keys

    # Arguments that are packed in a string, or wrapped once more

    def _unpack(self, json: str) -> bool:
        if (arguments := _arguments_in(json)) is None:
            return False
        for key, value in arguments:
            self.set_key(key)
            self._add(key, value)
        self.key = None
        return True

    def _may_wrap(self, key: str) -> bool:
        if self.separator != "{" or len(self.counts) > 1:
            return False
        return self.name is None or not (key in self.signature.keys or self.signature.open_ended)

    def _write_wrapper(self) -> None:
        assert self.wrapper
        (key, json), self.wrapper = self.wrapper, None
        self._begin(key, json)

    def _unwrap(self, key: str, json: str) -> None:
        inner = _arguments_in(json) if self._may_wrap(key) and json != "null" else None
        if inner is None or any(key not in self.signature.keys for key, _ in inner):
            self._write_wrapper()
            return
        self.machine.repairs.append("the arguments are wrapped once more")
        self.wrapper = None
        self._unpack(json)

    def complete(self) -> bool:
        """Writes the rest, but for the last brace."""
        machine = self.machine
        if self.name not in machine.offer.names:
            # An unknown name alone, without a proper opener and closer, is no call.
            doubtful = not self.counts and (machine.unmarked or machine.repairs)
            if self.name is None or doubtful:
                return False
        if self.index < 0:
            self._start()
        if self.members and sum(self.counts.values()) > len(self.counts):
            # A key's new value may select another branch than the one that typed the rest.
            self.undecided = dict.fromkeys(self.members.given)
        if self.members and self.undecided:
            self.members.select()
            for key in self.undecided:
                self._add_typed(key, self.members.given[key], self.members.selected(key))
        if self.wrapper:
            self._unwrap(*self.wrapper)
        return True


def _arguments_in(json: str) -> list[tuple[str, str]] | None:
    """The members of an object, or of one in a string. Null and "" have none."""
    if json.startswith('"'):
        reader = literal.read_whole(encodable(load(json)).strip() or "null", JSON)
        json = "".join(reader.out) if reader.expect == literal.DONE else ""
    if json == "null":
        return []
    if not json.startswith("{"):
        return None
    return [(encodable(key), value) for key, value in members(json)]
