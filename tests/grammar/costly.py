"""Requests that once stalled a server, or could. Each is a list of schemas."""

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
AWS_TAG = r"^([\p{L}\p{Z}\p{N}_.:/=+\-@]*)$"


def obj(properties, **keywords):
    return {"type": "object", "properties": properties} | keywords


def strings(count, **keywords):
    """Keys whose strings all differ, so that no two share a rule."""
    return obj(
        {f"k{n}": STRING | {k: make(n) for k, make in keywords.items()} for n in range(count)}
    )


def conditions():
    kinds = [obj({f"a{n}": STRING, f"b{n}": INTEGER}, required=[f"a{n}"]) for n in range(6)]
    tests = [obj({"type": {"const": n}}) for n in range(12)]
    cases = [{"if": test, "then": {"anyOf": kinds}} for test in tests]
    return obj({"type": INTEGER, "inner": {"$ref": "#"}}, allOf=cases)


def doubling():
    levels = [{"allOf": [{"$ref": f"#/d/{n + 1}"}, {"anyOf": [{}, {}]}]} for n in range(40)]
    keys = {f"k{n}": {"$ref": "#/d/0", "minimum": n} for n in range(500)}
    return obj(keys, d=[*levels, {"enum": list(range(5000))}])


def own_keys(tool, count, schema):
    return obj({f"key_{tool}_{n}": schema(n) for n in range(count)}, required=[f"key_{tool}_0"])


COSTLY = {
    "letters": lambda: [obj({"v": STRING | {"pattern": r"^[\p{L}\p{N}\p{P}\s]{1,256}$"}})],
    "AWS's tag": lambda: [obj({"v": STRING | {"pattern": AWS_TAG, "maxLength": 256}})],
    "AWS's key": lambda: [obj({"v": STRING | {"pattern": AWS_TAG.replace("*", "{1,128}")}})],
    "any 255": lambda: [obj({"v": STRING | {"pattern": "^.{1,255}$"}})],
    "at least 100": lambda: [obj({"v": STRING | {"minLength": 100}})],
    "words": lambda: [strings(50, pattern=lambda n: rf"^(?:\S+\s+){{0,{n}}}\S+$")],
    "more words": lambda: [strings(200, pattern=lambda n: rf"^(?:\S+\s+){{0,{n}}}\S+$")],
    "exponential patterns": lambda: [strings(200, pattern=lambda n: f"a.{{{n}}}$")],
    "categories": lambda: [strings(500, pattern=lambda n: rf"^\p{{L}}+{n}[\p{{L}}\p{{N}}]+x$")],
    "lengths": lambda: [strings(2000, minLength=lambda n: n, maxLength=lambda n: 9 * n)],
    "formats": lambda: [strings(300, format=lambda n: "uri", maxLength=lambda n: 100 + n)],
    "ranges": lambda: [own_keys(0, 3000, lambda n: {"type": "number", "minimum": n / 7})],
    "conditions": lambda: [conditions()],
    "references that double": lambda: [doubling()],
    "many open objects": lambda: [
        own_keys(tool, 20, lambda n: STRING) | {"additionalProperties": True} for tool in range(128)
    ],
    "many orders": lambda: [
        obj(
            {f"k{tool}_{n}": STRING for n in range(12)},
            required=[f"k{tool}_{n}" for n in range(12)],
        )
        for tool in range(128)
    ],
    "many counts": lambda: [own_keys(0, 900, lambda n: {"type": "array", "maxItems": 9000 + n})],
    "many enums": lambda: [
        own_keys(tool, 500, lambda n, tool=tool: {"enum": [f"{tool}/{n}/{v}" for v in "abc"]})
        for tool in range(128)
    ],
    "4,096 tools": lambda: [
        own_keys(tool, 24, lambda n: {"type": "array", "maxItems": n}) for tool in range(4096)
    ],
    "16 MB of keys": lambda: [obj({f"{n:x}": {} for n in range(150_000)})] * 10,
}


def tools_of(name, strict=False):
    schemas = enumerate(COSTLY[name]())
    return [{"name": f"t{n}", "parameters": schema, "strict": strict} for n, schema in schemas]
