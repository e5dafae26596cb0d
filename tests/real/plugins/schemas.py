"""Six kinds of tool schema, each with calls whose values a parser must type correctly."""

STRING, INTEGER, BOOLEAN = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


_RANGE = record(start=INTEGER, end=INTEGER)
_BY_RANGE = record(kind={"const": "range"}, span=_RANGE, limit=INTEGER)
_BY_NAME = record(kind={"const": "name"}, name=STRING)
_RANGE_CALL = ("select", {"kind": "range", "span": {"start": 1, "end": 9}, "limit": 5})

SELECT = tool("select", {"type": "object", "oneOf": [_BY_NAME, _BY_RANGE]})
WEATHER = tool("weather", record(city=STRING, days=INTEGER))
WRITE = tool("write", record(path=STRING, text=STRING))

KINDS = {
    "oneOf": ([SELECT], [_RANGE_CALL]),
    "anyOf": ([tool("select", {"type": "object", "anyOf": [_BY_NAME, _BY_RANGE]})], [_RANGE_CALL]),
    "allOf": (
        [tool("cut", {"type": "object", "allOf": [record(span=_RANGE), record(keep=BOOLEAN)]})],
        [("cut", {"span": {"start": 1, "end": 9}, "keep": True})],
    ),
    "array and scalars": (
        [
            tool(
                "plot",
                {
                    "type": "object",
                    "oneOf": [
                        record(
                            points={"type": "array", "items": INTEGER}, scale={"type": "number"}
                        ),
                        record(label=STRING, hidden=BOOLEAN),
                    ],
                },
            )
        ],
        [("plot", {"points": [1, 2], "scale": 0.5}), ("plot", {"label": "42", "hidden": False})],
    ),
    "flat": ([WEATHER], [("weather", {"city": "1984", "days": 2})]),
    "several tools": ([WEATHER, SELECT], [("weather", {"city": "Oslo", "days": 2}), _RANGE_CALL]),
}


def is_right(client, kind, stream):
    tools, calls = KINDS[kind]
    script = client.server.script(text := client.text(*calls))
    answer = client.ask(script, stream=stream, tools=tools)
    assert script.outcome()["written"] == text, "a grammar kept the model from writing the call"
    return repr(answer.calls) == repr(calls)  # 1, 1.0 and True are equal, but not the same


def flat(tool):
    """A chat tool in the shape of the Responses API."""
    return {"type": "function", **tool["function"]}
