"""The probe and the fallback, on releases of xgrammar that really lack what our tags need."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.grammar.cases import BOTH
from toolwire import constrain
from toolwire.grammar import xgrammar_holds_tags

# Runs in a process that has the old release. It prints what it finds as JSON.
PROGRAM = """
import json, random, sys
from importlib.metadata import version
import xgrammar
from tests.grammar.cases import BOTH
from tests.real.grammar.engines import Xgrammar, compiler
from toolwire import constrain, parse
from toolwire.grammar import xgrammar_holds_tags

class JsonSchema(Xgrammar):
    def compile(self, constraint):
        kind, schema = constraint.for_xgrammar()
        assert kind == "json_schema"
        text = json.dumps(schema)
        return compiler(self.vocabulary).compile_json_schema(text, any_whitespace=False)

matcher, rng = JsonSchema(constrain("glm47", BOTH, tool_choice="required")), random.Random(0)
texts = filter(None, (matcher.walk(rng) for _ in range(30)))
messages = [parse(text, "json", BOTH, reasoning_open=False) for text in texts]
print(json.dumps({
    "version": version("xgrammar"),
    "holds": xgrammar_holds_tags(),
    "auto": [constrain(format, BOTH).for_xgrammar() for format in ("glm47", "hermes")],
    "calls": [[[call.name, json.loads(call.arguments)] for call in m.calls] for m in messages],
}))
"""


def test_the_installed_release_holds_tags():
    assert xgrammar_holds_tags()
    constraint = constrain("glm47", BOTH)
    assert constraint.for_xgrammar() == ("structural_tag", constraint.structural_tag())


@pytest.mark.parametrize(
    "release",
    [
        pytest.param("0.1.23", id="without structural tags of formats"),
        pytest.param("0.2.3", id="without max_chars"),
    ],
)
def test_an_old_release_falls_back(release, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, f"xgrammar=={release}"], check=True)
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[3])])
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout)
    assert (found["version"], found["holds"], found["auto"]) == (release, False, [None, None])
    assert run.stderr.count("xgrammar is missing or too old") == 1

    assert len(found["calls"]) > 10 and all(found["calls"])
    calls = [call for message in found["calls"] for call in message]
    assert {name for name, _ in calls} == {"find", "ping"}
    for name, arguments in calls:
        assert isinstance(arguments["q"], str) if name == "find" else arguments == {}
