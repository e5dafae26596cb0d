import pytest

from tests.detection.folders import (
    HERMES,
    THINK,
    folder,
    function_tags,
    pair_tags,
    template,
)
from toolwire.cli import main


@pytest.fixture
def check(tmp_path, capsys):
    """Gives the exit status, each case's verdict, and all that is printed."""

    def run(source, *options):
        status = main(["check", "--model", str(folder(tmp_path, source)), *options])
        out, error = capsys.readouterr()
        rows = [line.split(maxsplit=1) for line in out.splitlines()[:-1] if line[0] != " "]
        return status, {rest.partition(":")[0]: verdict for verdict, rest in rows}, out + error

    return run


def with_verdict(wanted, verdicts):
    return [case for case, verdict in verdicts.items() if verdict == wanted]


@pytest.mark.parametrize("calls", [HERMES, function_tags("⏎"), function_tags(""), pair_tags("")])
def test_a_sound_template_passes_every_case(check, calls):
    status, verdicts, out = check(template(calls, reasoning=THINK))
    assert (status, set(verdicts.values())) == (0, {"ok"})
    assert out.endswith(": 17 of 17 cases come back the same\n")


@pytest.mark.parametrize(
    ("fault", "cases"),
    [
        ("raw | trim", ["outer whitespace", "outer newlines"]),
        ("raw | replace('&', '&amp;')", ["markup and entities"]),
        ("raw if value is not none else ''", ["null"]),
    ],
)
def test_a_template_that_changes_values_is_reported(check, fault, cases):
    status, verdicts, out = check(
        template(pair_tags("").replace("{{ raw }}", f"{{{{ {fault} }}}}"))
    )
    assert (status, with_verdict("differs", verdicts)) == (1, cases)
    assert "the template writes: <tool_call>" in out


def test_a_near_format_fails_where_it_differs(check):
    status, verdicts, _ = check(template(function_tags("")), "--format", "qwen3_coder")
    assert (status, with_verdict("differs", verdicts)) == (1, ["outer newlines"])


def test_a_wrong_format_fails_every_call(check):
    status, verdicts, _ = check(template(HERMES), "--format", "kimi_k2")
    assert (status, with_verdict("ok", verdicts)) == (1, [])


def test_markup_that_would_reach_the_client_is_a_difference(check):
    status, _, out = check(template("<calls>" + HERMES), "--format", "hermes")
    assert status == 1 and "'<calls></bot>' is left over" in out


def test_unread_reasoning_is_a_difference(check):
    status, verdicts, _ = check(template(HERMES, reasoning=THINK), "--format", "granite4")
    assert (status, with_verdict("differs", verdicts)) == (1, ["reasoning and an answer"])


@pytest.mark.parametrize(
    "calls",
    [
        "{% set calls = calls[:1] %}" + HERMES,
        "{{ raise_exception('one call only') if calls | length > 1 }}" + HERMES,
    ],
)
def test_what_the_template_does_not_write_is_skipped(check, calls):
    status, verdicts, _ = check(template(calls, reasoning=THINK))
    assert (status, with_verdict("skipped", verdicts)) == (0, ["several calls"])


@pytest.mark.parametrize(
    ("source", "why"),
    [(None, "has no chat template"), (template(), "does not write an assistant's calls")],
)
def test_a_model_that_cannot_be_checked_does_not_pass(check, source, why):
    status, _, out = check(source, "--format", "hermes")
    assert status != 0 and why in out


def test_a_templates_control_characters_do_not_reach_the_terminal(check):
    _, _, out = check(template("\x1b[2J" + HERMES), "--format", "hermes")
    assert "[2J" in out and "\x1b" not in out
