"""One tool's schema as a whole: follows its references and multiplies out its combinators.

Nothing here raises or fetches. What cannot be followed is left out and listed in `problems`, for
the parser to ignore and the grammar to report.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

Part = dict[str, Any]
"""A subschema, of which only the keywords that are not combinators count."""
Conjunction = tuple[Part, ...]

MAX_BRANCHES = 4096
"""Alternatives of one value. Real unions have a few hundred at most."""
MAX_COMBINATOR_DEPTH = 64
"""References and combinators that one value passes through."""
_MAX_STEPS = 16 * MAX_BRANCHES

COMBINATORS = frozenset({"$ref", "allOf", "anyOf", "oneOf", "nullable"})
_ANYTHING: list[Conjunction] = [()]
_NULL: Conjunction = ({"type": "null"},)


class Problem(NamedTuple):
    place: str
    message: str


class Document:
    def __init__(self, root: object) -> None:
        self.root = root
        self.problems: dict[Problem, None] = {}
        self.schemas: dict[tuple[int, ...], Any] = {}
        """Normalised schemas by the identity of their parts, so that recursion closes."""

    def alternatives(self, subschemas: tuple[object, ...]) -> list[Conjunction]:
        """The ways to satisfy all of `subschemas`."""
        return _Expansion(self).all_of(subschemas, subschemas[0] if subschemas else None)

    def place(self, subschema: object) -> str:
        """Where a subschema stands, as a JSON pointer."""
        return self._places.get(id(subschema), ("#",))[0]

    def report(self, subschema: object, message: str) -> None:
        self.problems[Problem(self.place(subschema), message)] = None

    def target(self, reference: str) -> object | None:
        from urllib.parse import unquote

        base, _, fragment = reference.partition("#")
        found = self._named.get(base) if base else self.root
        fragment = unquote(fragment)
        if fragment and not fragment.startswith("/"):
            return self._named.get("#" + fragment) if found is not None else None
        for step in fragment.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): item for index, item in enumerate(found)}
            if not isinstance(found, dict):
                return None
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        return found

    @cached_property
    def _places(self) -> dict[int, tuple[str, object]]:
        places: dict[int, tuple[str, object]] = {}
        pending = [("#", self.root)]
        for place, value in pending:
            if isinstance(value, dict | list) and id(value) not in places:
                places[id(value)] = place, value
                items = value.items() if isinstance(value, dict) else enumerate(value)
                pending += [(f"{place[-500:]}/{key}", item) for key, item in items]
        return places

    @cached_property
    def _named(self) -> dict[str, object]:
        def names() -> Iterator[tuple[str, object]]:
            for _, value in self._places.values():
                if isinstance(value, dict):
                    for keyword, prefix in (("$id", ""), ("$anchor", "#")):
                        if isinstance(name := value.get(keyword), str):
                            yield prefix + name.removesuffix("#"), value

        return dict(names())


class _Expansion:
    """One value's alternatives, within a budget."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.steps = 0
        self.open: set[int] = set()

    def all_of(
        self, subschemas: list[object] | tuple[object, ...], at: object
    ) -> list[Conjunction]:
        result = _ANYTHING
        for subschema in subschemas:
            result = self._product(result, self._expand(subschema), at)
        return result

    def _expand(self, schema: object) -> list[Conjunction]:
        if not isinstance(schema, dict):
            return [] if schema is False else _ANYTHING
        result: list[Conjunction] = [(schema,)]
        if COMBINATORS.isdisjoint(schema):
            return result
        if id(schema) in self.open:
            return []  # A cycle that passes through no value adds no alternative.
        self.steps += 1
        if self.steps > _MAX_STEPS or len(self.open) >= MAX_COMBINATOR_DEPTH:
            self.document.report(schema, "references and combinators go too deep")
            return result

        self.open.add(id(schema))
        if isinstance(reference := schema.get("$ref"), str):
            if (target := self.document.target(reference)) is None:
                kind = "dangling" if reference.startswith("#") else "remote"
                self.document.report(schema, f"{kind} $ref {reference!r}")
            else:
                result = self._product(result, self._expand(target), schema)
        if isinstance(members := schema.get("allOf"), list):
            result = self._product(result, self.all_of(members, schema), schema)
        for keyword in ("anyOf", "oneOf"):
            if isinstance(members := schema.get(keyword), list) and members:
                options = [option for member in members for option in self._expand(member)]
                result = self._product(result, options, schema)
        self.open.remove(id(schema))
        return [*result, _NULL] if schema.get("nullable") is True else result

    def _product(
        self, left: list[Conjunction], right: list[Conjunction], at: object
    ) -> list[Conjunction]:
        size = len(left) * len(right)
        if size > MAX_BRANCHES or self.steps > _MAX_STEPS:
            self.document.report(at, f"more than {MAX_BRANCHES} alternatives")
            return left
        self.steps += size
        return [tuple({id(p): p for p in a + b}.values()) for a in left for b in right]
