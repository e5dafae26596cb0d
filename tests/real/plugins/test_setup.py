"""What an operator does: flags, environment variables, and mistakes in them."""

import json

import pytest

from tests.real.plugins.client import Answer, Client
from tests.real.plugins.families import parser_flags, serve_family
from tests.real.plugins.schemas import WEATHER
from tests.real.rigs import ENGINES, StartupError, serve, standin_model

OSLO = ("weather", {"city": "Oslo", "days": 2})
FORMAT_FILE = """
from toolwire.syntax import Block, Format, Repeat, enclosed, envelope

mine = Format(
    "mine", calls=Repeat(enclosed("[[", envelope(), "]]")), reasoning=Block("<think>", "</done>")
)
"""

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def test_two_flags_are_enough_in_freshly_spawned_processes(engine, tmp_path):
    """The format is detected from Granite's own chat template."""
    flags = parser_flags(engine, "toolwire")
    if engine == "sglang":  # Its HTTP workers never check the flags themselves.
        flags += ["--tokenizer-worker-num", "2"]
    # A worker that takes ten seconds to import SGLang would be killed and started again.
    env = {"SGLANG_UVICORN_WORKER_HEALTHCHECK_TIMEOUT": "300"}
    with serve(engine, standin_model(tmp_path), *flags, env=env, spawn=True) as server:
        client = Client(server, "granite4", None, None)
        script = server.script("No need.", client.text(OSLO))
        answer = client.ask(script, stream=True, tools=[WEATHER], tool_choice="required")
        assert answer == Answer(calls=[OSLO], finish="tool_calls")
        assert "reading the format granite4" in server.log() or engine == "sglang"


def test_a_format_from_the_operators_file_and_no_holding(engine, tmp_path):
    """This format's reasoning closer shares its tokens with the text on either side."""
    (tmp_path / "mine.py").write_text(FORMAT_FILE)
    env = {"TOOLWIRE_FORMAT": str(tmp_path / "mine.py"), "TOOLWIRE_HOLD": "0"}
    with serve_family(engine, "glm47", parsers=["toolwire"], env=env) as client:
        call = json.dumps({"name": OSLO[0], "arguments": OSLO[1]})
        attempt, good = "Hmm.</done>No need.", f"Hmm.</done>[[{call}]]"
        script = client.server.script(attempt, good, delay=0.01)
        options = {"thinking": True, "tools": [WEATHER], "tool_choice": "required"}
        answer = client.ask(script, stream=True, **options)
    assert (answer.reasoning, answer.content, answer.calls) == ("Hmm.", "", [OSLO])
    assert sum(bool(chunk.tool_calls) for chunk in answer.chunks) > 2


def test_a_back_end_without_structural_tags_falls_back_to_json(engine):
    flags = {
        "vllm": ["--structured-outputs-config.backend", "guidance"],
        "sglang": ["--grammar-backend", "llguidance"],
    }
    with serve_family(engine, "glm47", *flags[engine]) as client:
        native = client.text(OSLO, reasoning="Hmm.")
        plain = "Hmm.</think>" + json.dumps([{"name": OSLO[0], "arguments": OSLO[1]}])
        for choice, written in [("required", plain), ("auto", native)]:
            script = client.server.script(native, plain)
            options = {"thinking": True, "tools": [WEATHER], "tool_choice": choice}
            assert client.ask(script, stream=True, **options) == (
                Answer("Hmm.", "", [OSLO], "tool_calls")
            )
            assert script.outcome()["written"] == written
        assert client.server.log().count("cannot hold structural tags") == 1


def test_the_engines_own_parsers_are_left_alone(engine):
    env = {"TOOLWIRE_HOLD": "nonsense"}
    with serve_family(engine, "glm47", parsers=["glm47", "glm45"], env=env) as client:
        script = client.server.script(client.text(OSLO, reasoning="Hmm."))
        answer = client.ask(script, stream=True, thinking=True, tools=[WEATHER])
        assert answer == Answer("Hmm.", "", [OSLO], "tool_calls")
        assert "toolwire:" not in client.server.log()


@pytest.mark.parametrize(
    ("parsers", "message"),
    [
        (["toolwire-glm47", "glm45"], "pass both --tool-call-parser toolwire-glm47 and"),
        (["toolwire"], "Name the format in both flags"),
    ],
    ids=["mixed parsers", "undetectable"],
)
def test_a_mistake_stops_the_start(engine, parsers, message):
    with (
        pytest.raises(StartupError, match=message),
        serve_family(engine, "hermes", parsers=parsers),
    ):
        pass
