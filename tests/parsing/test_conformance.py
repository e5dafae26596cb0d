"""The public canitoolcall suite, judged by its own checks."""

from collections import Counter
from functools import cache

import pytest
from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status

import toolwire
from tests.replay import random_chunks, stream

FIXTURES = {fixture.id: fixture for fixture in load_fixtures()}
FAMILIES = load_families()

# The first entry that is part of a fixture's family and model names gives its format.
FORMATS = {
    "DeepSeek-V4.1": "deepseek_v41",
    "DeepSeek-V4": "deepseek_v4",
    "DeepSeek-V3.2": "deepseek_v32",
    "DeepSeek-V3.1": "deepseek_v31",
    "DeepSeek-V3": "deepseek_v3",
    "GLM-4.5": "glm45",
    "GLM": "glm47",
    "Kimi-K3": "kimi_k3",
    "Kimi-K2": "kimi_k2",
    "Llama-4": "llama4_pythonic",
    "Llama-3": "llama3_json",
    "gemma4": "gemma4",
    "gpt-oss": "openai",
    "mistral": "mistral",
    "qwen3-hermes": "hermes",
    "qwen3-xml": "qwen3_coder",
}


def as_result(message):
    calls = tuple(ParsedToolCall(call.name, call.arguments) for call in message.calls)
    return ParseResult(message.content, message.reasoning, calls)


@cache
def judge(id):
    fixture = FIXTURES[id]
    family, model, text = FAMILIES[fixture.family], fixture.models[0], fixture.raw_output
    format = next(name for part, name in FORMATS.items() if part in f"{fixture.family} {model}")
    defaults = {found.repo: found.default_generation_prompt for found in family.reference_models}
    request = {
        "format": format,
        "tools": fixture.tools,
        "prompt": fixture.generation_prompt or defaults[model],
        "finish": "length" if "truncated" in fixture.tags else "stop",
    }
    chunkings = {"one": [text], "token": text}
    chunkings |= {f"rand:{seed}:8": random_chunks(text, seed, 4 * seed) for seed in range(1, 9)}
    observation = Observation(
        nonstream=as_result(toolwire.parse(text, **request)),
        streams={name: as_result(stream(chunks, **request)) for name, chunks in chunkings.items()},
    )
    rows = run_checks(fixture, family, observation)
    return case_status(rows), [row.detail for row in rows if row.detail]


@pytest.mark.parametrize("id", FIXTURES)
def test_no_fixture_fails(id):
    status, details = judge(id)
    assert status in (Status.PASS, Status.SOFT_PASS), details


def test_nearly_all_pass_strictly():
    statuses = Counter(judge(id)[0] for id in FIXTURES)
    assert statuses.total() == 469
    assert statuses[Status.PASS] >= 466
