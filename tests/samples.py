"""Replies in any format, sound and damaged, from seeds."""

import json
import random

import toolwire
from tests.replay import tool
from toolwire import Call, Message
from toolwire.formats import resolve

TOOLS = [
    tool("find", q="string", n="integer", ok="boolean"),
    tool("save", tags={"type": "array", "items": {"type": "string"}}, opts="object", note="string"),
    tool("now"),
]
CALLS = [
    ("find", {"q": 'a & "b"', "n": 3, "ok": True}),
    ("find", {"n": -12, "q": "  two\nlines \\ é 🙂\n"}),
    ("save", {"tags": ["u", "v w"], "opts": {"x": 1, "deep": {"y": [2.5]}}, "note": "7"}),
    ("save", {"note": "a < b, {c} [d]"}),
    ("now", {}),
]
NOISE = [*" \n\n\t<>{}[]()\"'`,:;=\\a7é", "\r\n", "find", "null", "True", "arguments", "Hm, no. "]
NOISE += ["\n```\n", "<pad>", "</invoke>", '<invoke name="now">', '\n{"name": "now", "args": {}}']


def message(format, calls, reasoning="Plan.", content="Sure."):
    calls = [Call("", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    return Message(reasoning if resolve(format).reasoning else "", content, calls)


def written(format, *calls):
    """Only the calls, as the format writes them."""
    return toolwire.render(message(format, calls, "", ""), format)


def reply(format, rng):
    """A sound reply, and whether it starts in reasoning."""
    calls = rng.choices(CALLS, k=rng.randint(0, 3))
    sound = message(format, calls, rng.choice(["", "Plan."]), rng.choice(["", "Sure."]))
    reasoning_open = bool(sound.reasoning) and rng.random() < 0.5
    return toolwire.render(sound, format, reasoning_open=reasoning_open), reasoning_open


def damaged(format, seed):
    """A reply after a few random edits, with its start and finish."""
    rng = random.Random(f"{format}/{seed}")
    text, reasoning_open = reply(format, rng)
    description = resolve(format)
    markers = [*description.markers, *description.end_of_turn]
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        stop = start + rng.choice([0, 0, 1, 5, 30])
        marker = rng.choice([marker for marker in markers if marker in text] or markers)
        if rng.random() < 0.5 and (found := text.find(marker, start)) >= 0:
            start, stop = found, found + rng.choice([0, len(marker)])
        inserts = ["", marker, rng.choice(markers), rng.choice(NOISE), rng.choice(NOISE)]
        inserts += [text[rng.randint(0, start) : stop], reply(format, rng)[0], " " * 80]
        text = text[:start] + rng.choice(inserts) + text[stop:] * (rng.random() < 0.9)
    return text, reasoning_open ^ (rng.random() < 0.15), rng.choice(["stop", "stop", "length"])
