"""Seeded generators of tools, and of arguments that are valid for them.

    tool = generate.tool(seed)              # tool.definition goes into a request
    arguments = tool.arguments(rng)         # top-level keys in any order, nested ones as declared

Each schema is made together with a function that draws its values, and `jsonschema` has the last
word on whether a draw is valid.
"""

import random
from datetime import datetime, time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from jsonschema import Draft202012Validator, FormatChecker

TEXTS = (
    "", "tea", "two words", " padded ", "line\nbreak", "\nframed\n", "tab\there", 'say "hi"',
    "it's", "back\\slash", "a < b && c > d", "<div>x</div>", "&amp;", "café", "日本語", "🙂",
    "007", "1.50", "7", "true", "null", "None", "[note", "{x", "a,b", "f(x)", "k: v", "100%",
)  # fmt: skip
KEYS = (
    "query", "path", "id", "ids", "limit", "mode", "name", "type", "value", "x-id", "a.b", "item",
    "userName", "max_results", "größe", "n", "arguments", "from",
)  # fmt: skip
EXTRA_KEYS = ("extra", "x-other", "k2", "naïve", "queryx")
NAMES = ("find", "find_all", "get_weather", "fs.read", "mcp__git__log", "Run-2")
PATTERNS = {
    "^[a-z]+$": ("abc", "z"),
    "^https://": ("https://", "https://a.b/c?d=<e>"),
    "[0-9]{3}": ("123", "no. 4567!"),
    "\\.py$": (".py", "src/a b.py"),
    "^(red|green)-\\d{1,2}$": ("red-1", "green-42"),
    "^[A-Z]{2}[^0-9]?$": ("AB", 'AB"', "ABé"),
    "^a|b$": ("a..", "..b"),
    "^(?!tmp)\\w+$": ("tm", "a_tmp"),
    "^.+@.+$": ("a@b", "x y@\\z"),
}
FORMATS = {
    "date": ("2024-02-29", "1999-12-31"),
    "time": ("23:59:59Z", "07:00:00.25+02:00"),
    "date-time": ("2025-06-30T12:00:00Z", "2000-02-29T01:02:03.456-11:30"),
    "uuid": ("123e4567-e89b-12d3-a456-426614174000",),
    "email": ("a.b+c@example.org",),
    "ipv4": ("10.0.0.255",),
    "ipv6": ("::1", "2001:db8::8a2e:370:7334"),
    "uri": ("https://example.org/a%20b?c=d#e", "urn:isbn:123"),
}
ENUMS = (
    ["celsius", "fahrenheit"],
    ["1", "2", "10"],
    [1, 2, 10],
    ["true", "a b", 'q"r', "x|y*"],
    ["auto", 0, 2.5, None],
    [[1, 2], {"k": "v"}, False],
)
JSON_VALUES = ("text", 3, -1.5, True, None, [], ["a", 1], {"k": {"n": [None]}})


_CHECKER = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
# jsonschema checks these three only with further packages.
for _name, _check in {
    "time": lambda text: text[2:3] == ":" and time.fromisoformat(text).tzinfo,
    "date-time": lambda text: text[10:11] == "T" and datetime.fromisoformat(text).tzinfo,
    "uri": lambda text: urlsplit(text).scheme and text.isascii() and " " not in text,
}.items():
    _CHECKER.checks(_name, ValueError)(lambda v, check=_check: not isinstance(v, str) or check(v))


class Kind(NamedTuple):
    schema: Any
    draw: Any
    """Takes a `random.Random`, and gives a value that is likely to fit."""


class Tool(NamedTuple):
    name: str
    schema: dict
    draw: Any
    strict: bool

    @property
    def definition(self):
        function = {"name": self.name, "parameters": self.schema, "strict": self.strict}
        return {"type": "function", "function": function}

    def errors(self, arguments):
        validator = Draft202012Validator(self.schema, format_checker=_CHECKER)
        return list(validator.iter_errors(arguments))

    def arguments(self, rng):
        for _ in range(200):
            if not self.errors(drawn := self.draw(rng)):
                return dict(rng.sample(list(drawn.items()), len(drawn)))
        raise ValueError(f"found no valid arguments for {self.schema}")


def tool(seed, *, name=None, strict=True, texts=TEXTS):
    """A tool whose schema has valid arguments. Its free strings are among `texts`."""
    rng = random.Random(seed)
    while True:
        schema, draw = _Schemas(rng, texts).parameters()
        made = Tool(name or rng.choice(NAMES), schema, draw, strict)
        if sum(not made.errors(draw(rng)) for _ in range(8)) >= 3:
            return made


def tools(seed, count, **options):
    """Tools with different names, some of which begin with others."""
    names = [*NAMES, *(f"tool_{index}" for index in range(count))][:count]
    return [tool(f"{seed}/{name}", name=name, **options) for name in names]


def _among(schema, values):
    return Kind(schema, lambda rng: rng.choice(values))


def _union(keyword, kinds, **beside):
    schema = {**beside, keyword: [kind.schema for kind in kinds]}
    return Kind(schema, lambda rng: rng.choice(kinds).draw(rng))


def _merged(schema, *kinds):
    return Kind(schema, lambda rng: {k: v for kind in kinds for k, v in kind.draw(rng).items()})


class _Schemas:
    def __init__(self, rng, texts):
        self.rng = rng
        self.texts = texts
        self.definitions = {}

    def parameters(self):
        makers = [self.record] * 6 + [self.tagged, self.exclusive, self.joined, self.mapping]
        schema, draw = self.rng.choice([*makers, self.referred_record, self.nothing])(2)
        return Kind(schema | ({"$defs": self.definitions} if self.definitions else {}), draw)

    def value(self, depth):
        makers = [self.string] * 3 + [self.number] * 2 + [self.enum, self.plain, self.mixed]
        if depth > 0:
            makers += [self.array, self.array, self.record, self.referred]
            makers += [self.rng.choice([self.tuple, self.tree, self.mapping, self.tagged])]
            makers += [self.rng.choice([self.exclusive, self.joined, self.one_or_many])]
        return self.rng.choice(makers)(depth - 1)

    def plain(self, _):
        return self.rng.choice(
            [
                _among({"type": "boolean"}, (True, False)),
                _among({"type": ["string", "null"]}, (*self.texts, None)),
                _among({"description": "anything"}, JSON_VALUES),
                _among({"const": "fixed"}, ("fixed",)),
            ]
        )

    def enum(self, _):
        values = self.rng.choice(ENUMS)
        return _among({"enum": values}, values)

    def string(self, _):
        rng, schema, values = self.rng, {"type": "string"}, self.texts
        roll = rng.random()
        if roll < 0.2:
            schema["pattern"], values = rng.choice(list(PATTERNS.items()))
        elif roll < 0.35:
            schema["format"], values = rng.choice(list(FORMATS.items()))
        if rng.random() < 0.3:
            size = len(rng.choice(values))
            bounds = {"minLength": min(size, rng.choice([1, 3]))}
            bounds["maxLength"] = size + rng.choice([0, 2, 300])
            schema |= rng.sample(list(bounds.items()), rng.randint(1, 2))
            low, high = schema.get("minLength", 0), schema.get("maxLength", 999)
            values = [value for value in values if low <= len(value) <= high]
        return _among(schema, values)

    def number(self, _):
        rng = self.rng
        schema = {"type": rng.choice(["integer", "number"])}
        values = [-1200, -7, -1, 0, 1, 9, 10, 42, 100, 65535, 2**63]
        if schema["type"] == "number":
            values += [-2.5, -0.01, 1e-07, 0.1 + 0.2, 0.5, 1.0, 3.14, 99.999, 6.02e23]
        low, inside, high = sorted(rng.sample(sorted(set(values)), 3))
        if rng.random() < 0.4:
            schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
        if rng.random() < 0.4:
            schema[rng.choice(["maximum", "exclusiveMaximum"])] = high
        fitting = [value for value in values if Draft202012Validator(schema).is_valid(value)]
        return _among(schema, [inside, *fitting])

    def mixed(self, depth):
        others = [self.number, self.enum, lambda _: _among({"type": "null"}, (None,))]
        kinds = [self.rng.choice([self.string, self.number])(depth), self.rng.choice(others)(depth)]
        return _union(self.rng.choice(["anyOf", "anyOf", "oneOf"]), kinds)

    def one_or_many(self, depth):
        return _union("anyOf", [self.string(depth), self.array(depth)])

    def array(self, depth):
        item = self.value(depth)
        schema = {"type": "array", "items": item.schema}
        low, high = self.rng.choice([(0, None), (0, None), (1, None), (0, 2), (2, 3)])
        schema |= {"minItems": low} if low else {}
        schema |= {"maxItems": high} if high else {}
        return Kind(
            schema, lambda rng: [item.draw(rng) for _ in range(rng.randint(low, high or 3))]
        )

    def tuple(self, depth):
        items = [self.value(depth) for _ in range(2)]
        schema = {"type": "array", "prefixItems": [item.schema for item in items], "items": False}
        return Kind(schema, lambda rng: [item.draw(rng) for item in items[: rng.randint(1, 2)]])

    def record(self, depth, keys=None):
        rng = self.rng
        members = {key: self.value(depth) for key in keys or rng.sample(KEYS, rng.randint(1, 5))}
        required = [key for key in members if rng.random() < 0.5]
        properties = {key: member.schema for key, member in members.items()}
        schema = {"type": "object", "properties": properties, "required": required}
        extra = None
        if not keys and rng.random() < 0.15:
            extra = self.value(0)
            schema["additionalProperties"] = extra.schema
        elif not keys and rng.random() < 0.5:
            schema["additionalProperties"] = False

        def draw(rng):
            present = [key for key in members if key in required or rng.random() < 0.6]
            drawn = {key: members[key].draw(rng) for key in present}
            if extra and rng.random() < 0.6:
                drawn[rng.choice(EXTRA_KEYS)] = extra.draw(rng)
            return drawn

        return Kind(schema, draw)

    def nothing(self, _):
        return Kind({"type": "object", "properties": {}}, lambda rng: {})

    def mapping(self, depth):
        member = self.value(depth)
        schema = {"type": "object", "additionalProperties": member.schema}
        return Kind(
            schema,
            lambda rng: {
                key: member.draw(rng) for key in rng.sample(EXTRA_KEYS, rng.randint(0, 2))
            },
        )

    def tagged(self, depth):
        """A union whose branches have a discriminator, and give one key different types."""
        shared, own, *others = self.rng.sample(KEYS, 4)
        base = self.record(depth, [shared])
        branches = []
        for tag, other in zip(("create", "delete"), others, strict=True):
            body = self.record(depth, [own, other])
            body.schema["properties"]["action"] = {"const": tag}
            body.schema["required"].append("action")
            branches.append(_merged(body.schema, body, _among(None, [{"action": tag}])))
        union = _union(self.rng.choice(["oneOf", "anyOf"]), branches, **base.schema)
        return _merged(union.schema, base, union)

    def exclusive(self, depth):
        """Exactly one, or at least one, of two keys."""
        keys = self.rng.sample(KEYS, 3)
        schema, draw = self.record(depth, keys)
        choices = [{"required": [key]} for key in keys[:2]]
        return Kind(schema | {self.rng.choice(["oneOf", "anyOf"]): choices}, draw)

    def joined(self, depth):
        keys = self.rng.sample(KEYS, 4)
        parts = [self.record(depth, keys[:2]), self.referred_record(depth, keys[2:])]
        return _merged({"allOf": [part.schema for part in parts]}, *parts)

    def define(self, schema):
        name = f"d{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def referred(self, depth):
        schema, draw = self.value(depth)
        return Kind(self.define(schema), draw)

    def referred_record(self, depth, keys=None):
        schema, draw = self.record(depth, keys)
        return Kind(self.define(schema), draw)

    def tree(self, _):
        label, schema = self.value(0), {"type": "object", "required": ["label"]}
        reference = self.define(schema)
        children = {"type": "array", "items": reference}
        schema["properties"] = {"label": label.schema, "children": children}

        def draw(rng, depth=2):
            node = {"label": label.draw(rng)}
            if depth and rng.random() < 0.7:
                node["children"] = [draw(rng, depth - 1) for _ in range(rng.randint(0, 2))]
            return node

        return Kind(reference, draw)


def tangle(seed):
    """A strict tool whose keywords are thrown together. It may have no valid arguments at all."""
    rng, keys = random.Random(seed), ["a", "b", "ab", "x-1"]

    def some(items):
        return rng.sample(items, rng.randint(1, 2))

    def anything(depth):
        if rng.random() < 0.1:
            return rng.choice([True, {}, {"$ref": "#"}, {"$ref": "#/$defs/d"}, False])
        kinds = some(["string", "integer", "number", "boolean", "null", "array", "object"])
        return of(kinds, depth) | ({"type": kinds} if rng.random() < 0.85 else {})

    def of(kinds, depth):
        def inner():
            return anything(depth - 1)

        def alike():
            return of(kinds, depth - 1)

        def number():
            return rng.choice([-3, 0, 1, 2.5, 10, 999])

        sides = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
        bounds = dict.fromkeys(sides, number)
        makers = {
            "string": {
                "minLength": lambda: rng.randint(1, 4),
                "maxLength": lambda: rng.choice([1, 3, 12, 40, 250]),
                "pattern": lambda: rng.choice(list(PATTERNS)),
                "format": lambda: rng.choice(list(FORMATS)),
                "enum": lambda: rng.choice(ENUMS),
            },
            "integer": bounds | {"enum": lambda: rng.choice(ENUMS)},
            "number": bounds | {"const": number},
            "array": {
                "items": inner,
                "prefixItems": lambda: [inner() for _ in some(keys)],
                "minItems": lambda: rng.randint(1, 2),
                "maxItems": lambda: rng.randint(0, 3),
            },
            "object": {
                "properties": lambda: {key: inner() for key in some(keys) + some(keys)},
                "required": lambda: some(keys),
                "additionalProperties": lambda: rng.choice([False, inner()]),
                "patternProperties": lambda: {rng.choice(["^a", "^x-"]): inner()},
                "propertyNames": lambda: rng.choice([{"maxLength": 2}, {"pattern": "^[a-z]+$"}]),
                "dependentRequired": lambda: {rng.choice(keys): some(keys)},
                "minProperties": lambda: rng.randint(1, 2),
                "maxProperties": lambda: rng.randint(1, 3),
            },
        }
        if depth < 0:
            makers |= {"array": {}, "object": {}}
        chances = {"properties": 0.8, "items": 0.8, "required": 0.5}
        schema = {
            keyword: make()
            for kind in kinds
            for keyword, make in makers.get(kind, {}).items()
            if rng.random() < chances.get(keyword, 0.15)
        }
        if depth > 0 and rng.random() < 0.4:
            keyword = rng.choice(["oneOf", "oneOf", "anyOf", "allOf", "not", "if"])
            schema[keyword] = alike() if keyword in ("not", "if") else [alike(), alike()]
            schema |= {"then": alike(), "else": alike()} if keyword == "if" else {}
        return schema

    shared = {"$defs": {"d": of(["object"], 0) | {"type": "object"}}, "type": "object"}
    return Tool("find", of(["object"], 2) | shared, None, True)
