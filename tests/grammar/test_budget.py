"""Costly requests give small grammars, the same each time, and only strict ones are refused."""

import os
import subprocess
import sys

import pytest

from tests.grammar.backends import Llguidance
from tests.grammar.cases import FIND, written
from tests.grammar.costly import COSTLY, tools_of
from toolwire import constrain
from toolwire.grammar.budget import STRUCTURE, Budget


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_ordinary_request_keeps_its_grammar_small_and_its_cheap_tool_whole(name):
    constraint = constrain("hermes", [*tools_of(name), FIND | {"strict": False}])
    assert len(constraint.structural_tag()["format"]["grammar"]) < 1_000_000
    assert "find" not in {found.tool for found in constraint.unenforced}
    accepts = Llguidance(constraint).accepts
    assert accepts(written("hermes", {"q": "tea"})) and not accepts(written("hermes", {"q": 1}))


@pytest.mark.parametrize("format", ["glm47", "minimax_m3"])
def test_a_freed_value_is_not_worked_out_in_order_to_type_it(format, monkeypatch):
    spend, total = Budget.spend, 0

    def counting(budget, work):
        nonlocal total
        spend(budget, work)
        total += work
        assert total < 2 * STRUCTURE

    monkeypatch.setattr(Budget, "spend", counting)
    assert constrain(format, tools_of("references that double")).unenforced


def test_required_keys_outlast_the_budget():
    constraint = constrain("hermes", tools_of("many enums"), tool_choice="required")
    assert "properties" in {found.keyword for found in constraint.unenforced}
    assert "required" not in {found.keyword for found in constraint.unenforced}
    accepts = Llguidance(constraint).accepts
    assert accepts(written("hermes", {"key_127_0": "127/0/a", "key_127_9": "127/9/b"}, name="t127"))
    assert not accepts(written("hermes", {"key_127_9": "127/9/b"}, name="t127"))


@pytest.mark.parametrize("name", ["many enums", "ranges", "16 MB of keys"])
def test_a_strict_request_past_the_budget_is_refused(name):
    with pytest.raises(ValueError, match=r"^tool 't\d+': the request's .*schemas"):
        constrain("hermes", tools_of(name, strict=True))


def test_a_grammar_depends_on_neither_caches_nor_hash_seeds():
    program = """
import hashlib, sys
from tests.grammar.costly import tools_of
from toolwire import constrain
for name in sys.argv[1:]:
    constraint = constrain("glm47", tools_of(name))
print(hashlib.sha256((constraint.gbnf() + str(constraint.unenforced)).encode()).hexdigest())
"""

    def digest(seed, *names):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", program, *names]
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    assert digest("1", "words") == digest("2", "more words", "words")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_the_largest_requests_fit_in_200_mb_beside_their_own_tools():
    program = """
import resource
from tests.grammar.costly import tools_of
from toolwire import constrain
for name in ("16 MB of keys", "4,096 tools"):
    tools = tools_of(name)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), resource.RLIM_INFINITY))
    assert constrain("qwen3_coder", tools).structural_tag()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
