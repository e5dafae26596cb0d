"""The rigs do what other tests rely on."""

import subprocess
import sys

import openai
import pytest

from tests.real.rigs import ENGINES, serve, standin_model
from tests.real.rigs.servers import environment_of


@pytest.fixture(scope="module", params=ENGINES)
def server(request, tmp_path_factory):
    model = standin_model(tmp_path_factory.mktemp("model"), special_tokens=["<mark>"])
    with serve(request.param, model) as server:
        yield server


PINS = """
import sys
from importlib.metadata import requires, version
from packaging.requirements import Requirement

for pin in map(Requirement, requires(sys.argv[1])):
    if pin.name in ("transformers", "tokenizers", "xgrammar"):
        print(pin.name, version(pin.name) in pin.specifier)
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_runs_with_the_releases_that_it_pins(engine):
    command = [sys.executable, "-c", PINS, engine]
    lines = subprocess.check_output(command, env=environment_of(engine), text=True).splitlines()
    assert sorted(lines) == ["tokenizers True", "transformers True", "xgrammar True"]


def complete(server, script, **options):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    options.setdefault("max_tokens", 1000)
    return client.completions.create(model=server.model, prompt=f"Say {script.cue}.", **options)


@pytest.mark.parametrize("step", [1, 3])
def test_the_model_writes_its_script(server, step):
    script = server.script("One <mark>二, three.", step=step)
    stream = complete(server, script, stream=True, extra_body={"skip_special_tokens": False})
    choices = [chunk.choices[0] for chunk in stream]
    assert "".join(choice.text for choice in choices) == "One <mark>二, three."
    assert choices[-1].finish_reason == "stop"
    assert script.outcome() == {"prompt": f"Say {script.cue}.", "written": "One <mark>二, three."}


@pytest.mark.parametrize(
    ("options", "finish"), [({"max_tokens": 2}, "length"), ({"stop": " three"}, "stop")]
)
def test_limits_end_the_script(server, options, finish):
    [choice] = complete(server, server.script("One two three four"), **options).choices
    assert (choice.text, choice.finish_reason) == ("One two", finish)


def test_a_mask_sends_the_model_to_its_fallback(server):
    tag = {"type": "structural_tag", "format": {"type": "regex", "pattern": "It is [0-9]+"}}
    script = server.script("It is late", "It is 12")
    assert complete(server, script, extra_body={"response_format": tag}).choices[0].text == (
        "It is 12"
    )


def test_a_grammar_that_cannot_be_compiled_fails_only_its_request(server):
    tag = {"type": "structural_tag", "format": {"type": "regex", "pattern": "("}}
    script = server.script("One.")
    with pytest.raises(openai.BadRequestError):
        complete(server, script, extra_body={"response_format": tag})
    assert complete(server, script).choices[0].text == "One."


def test_a_disconnect_ends_the_script(server):
    script = server.script(" word" * 900, delay=0.02)
    with complete(server, script, stream=True) as stream:
        next(stream)
    assert len(script.outcome()["written"].split()) < 900
