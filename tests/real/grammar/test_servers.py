"""Flawed and costly tools, against the real engines."""

import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.grammar.costly import COSTLY
from tests.real.plugins.conftest import both_engines  # noqa: F401
from tests.real.plugins.schemas import WEATHER, record, tool

OSLO = ("weather", {"city": "Oslo", "days": 2})
# SGLang itself refuses a pattern with `\p`.
STALLING = ["any 255", "at least 100", "words", "conditions"]


@pytest.fixture(scope="module")
def clients(both_engines):  # noqa: F811
    # Or else SGLang's /health generates a token and sleeps for a second, even when it is idle.
    env = {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"}
    with both_engines("qwen3_coder", env=env) as clients:
        yield clients


@pytest.fixture(params=[0, 1], ids=["vllm", "sglang"])
def client(request, clients):
    return clients[request.param]


def calls_with(client, *tools):
    script = client.server.script(client.text(OSLO))
    return client.ask(script, stream=True, tools=[WEATHER, *tools]).calls


@pytest.mark.parametrize("flaw", [{"$ref": "#/$defs/gone"}, {"$ref": "other.json"}, {"enum": []}])
def test_a_broken_ordinary_tool_costs_no_call(client, flaw):
    assert calls_with(client, tool("broken", record(a=flaw))) == [OSLO]


def test_costly_schemas_are_served_beside_other_requests(client, record_property):
    """The waits are recorded and not judged, because they depend on the machine."""

    def health():
        assert urllib.request.urlopen(f"{client.server.url}/health").status == 200

    def plain():
        assert client.ask(client.server.script("Hi."), stream=False).content == "Hi."

    waits = {health: [], plain: []}
    plain()
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(calls_with, client, tool("costly", COSTLY[n]()[0])) for n in STALLING]
        while not all(job.done() for job in jobs):
            for probe, times in waits.items():
                start = time.perf_counter()
                probe()
                times.append(time.perf_counter() - start)
    assert [job.result() for job in jobs] == [[OSLO]] * len(STALLING)
    for probe, times in waits.items():
        record_property(f"longest {probe.__name__}", round(max(times), 3))
