"""`toolwire parse` and `toolwire formats`, as whole processes."""

import json
import os
import subprocess
import sys

import pytest

from tests.replay import tool
from toolwire.cli import main
from toolwire.parsing import COMPILED

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOLS = [tool("find", q="string")]
REPLY = "Plan.</think>Sure.<tool_call>find<arg_key>q</arg_key><arg_value>7</arg_value></tool_call>"
COMMAND = [sys.executable, "-m", "toolwire"]


def toolwire(*arguments, text="", **environment):
    data = text if isinstance(text, bytes) else text.encode()
    env = {**os.environ, "NO_COLOR": "", "FORCE_COLOR": "", **environment}
    done = subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, env=env)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def parse(*arguments, text=REPLY, **environment):
    return toolwire("parse", "--format", "glm47", *arguments, text=text, **environment)


def arguments_of(output):
    return json.loads(json.loads(output)["tool_calls"][0]["function"]["arguments"])


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        (TOOLS, "utf-8"),
        (TOOLS, "utf-16"),
        (TOOLS[0], "utf-8"),
        ({"model": "m", "messages": [], "tools": TOOLS}, "utf-8-sig"),
        ({"id": 1, "result": {"tools": [{"name": "find", "inputSchema": SCHEMA}]}}, "utf-8"),
    ],
)
def test_tools_are_read_as_people_save_them(tmp_path, saved, encoding):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps(saved, indent=2), encoding=encoding, newline="\r\n")
    status, output, errors = parse("--tools", path)
    assert (status, errors, arguments_of(output)) == (0, "", {"q": "7"})
    assert (json.loads(output)["reasoning"], json.loads(output)["content"]) == ("Plan.", "Sure.")


def test_a_file_keeps_its_newlines_and_loses_its_byte_order_mark(tmp_path):
    path = tmp_path / "reply.txt"
    path.write_bytes(REPLY.replace("7", "é\r\nb\r").encode("utf-8-sig"))
    _, output, _ = parse(path, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (json.loads(output)["reasoning"], arguments_of(output)) == ("Plan.", {"q": "é\r\nb\r"})


def test_flags_say_how_the_text_starts_and_ends():
    assert json.loads(parse("--reasoning-open", text="Hm.")[1])["reasoning"] == "Hm."
    assert json.loads(parse("--no-reasoning-open")[1])["content"] == "Plan.</think>Sure."
    _, output, errors = parse("--finish", "length", text=REPLY.removesuffix("</tool_call>"))
    assert "tool_calls" not in json.loads(output) and errors.startswith("truncated: ")


def test_events_are_printed_while_input_arrives():
    arguments = [*COMMAND, "parse", "--format", "glm47", "--stream"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write("Plan é".encode()[:-1])
        process.stdin.flush()
        assert json.loads(process.stdout.readline()) == {"event": "reasoning", "text": "Plan "}
        process.stdin.write("é".encode()[-1:] + REPLY[5:].encode())
        process.stdin.close()
        events = [json.loads(line) for line in process.stdout]
    assert (events[0]["text"], events[-1]) == ("é", {"event": "call_end", "index": 0})


def test_explain_shows_what_each_span_became():
    _, output, _ = parse("--explain", "--finish", "length", text=REPLY + "<tool_call>fi")
    labels = [line.split()[0] for line in output.splitlines() if "│" in line]
    assert labels == ["reasoning", "marker", "content", "call", "dropped"]
    assert "truncated: the text ends inside a call" in output


def test_colour_gives_way_to_no_color():
    assert "\x1b[" in parse("--explain", FORCE_COLOR="1")[1]
    assert "\x1b" not in parse("--explain", FORCE_COLOR="1", NO_COLOR="1")[1]


@pytest.mark.parametrize("view", [(), ("--stream",), ("--explain",)])
def test_model_text_cannot_drive_the_terminal(view):
    controls = "\x1b]0;x\x07\x9b2J\r\x08\u202e\x7f"
    text = (
        REPLY.replace("7", controls).replace("Sure.", controls) + "<tool_call>f<arg_key>" + controls
    )
    _, output, errors = parse(*view, text=text)
    assert "0;x" in output and not set(output + errors) & set("\x1b\x07\x9b\r\x08\u202e\x7f")


@pytest.mark.parametrize(
    ("arguments", "tools", "cause"),
    [
        (["--format", "qwen3-coder"], None, "did you mean 'qwen3_coder'?"),
        (["absent.txt"], None, "absent.txt: No such file"),
        (["--tools", "."], None, ".: Is a directory"),
        ([], '[{"name": "find",]', "is not valid JSON: Expecting property name"),
        ([], "", "the text ends there"),
        ([], "```json\n[]\n```", "line 1 has '```json'"),
        ([], '{"messages": []}', "holds no tools"),
        ([], '["find"]', "tool 0 has no name"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, arguments, tools, cause):
    if tools is not None:
        (tmp_path / "tools.json").write_text(tools)
        arguments = ["--tools", tmp_path / "tools.json"]
    status, output, errors = parse(*arguments)
    assert (status, output, errors.count("\n")) == (2, "", 1) and cause in errors


def test_input_that_is_not_utf8_is_named():
    assert parse(text=REPLY.encode("utf-16"))[2] == "toolwire: standard input is not UTF-8 text\n"


def test_the_version_says_which_build_runs(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.endswith("(compiled)\n" if COMPILED else "(not compiled)\n")


def test_formats_lists_names_and_models():
    [row] = [line for line in toolwire("formats")[1].splitlines() if line.startswith("openai ")]
    assert "gpt-oss, " in row and "gpt-oss-20b" in row
