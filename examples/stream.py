"""Reads a reply in small chunks, as a server would, and prints each event."""

import json
from pathlib import Path

import toolwire

here = Path(__file__).parent
tools = json.loads((here / "tools.json").read_bytes())
reply = (here / "reply.txt").read_text(encoding="utf-8")

parser = toolwire.Parser("glm47", tools, prompt="<|assistant|><think>")
for start in range(0, len(reply), 16):
    for event in parser.feed(reply[start : start + 16]):
        print(event)
for event in parser.finish("stop"):
    print(event)
