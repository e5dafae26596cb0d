"""An engine whose hooks have changed is refused at start-up, by name."""

import subprocess
import sys

import pytest

from tests.real.plugins.families import serve_family
from tests.real.rigs import StartupError
from tests.real.rigs.servers import environment_of

CHANGED_VLLM = """
from vllm.parser.abstract_parser import Parser

Parser.parse_delta = lambda self, delta: None
"""
CHANGED_SGLANG = """
from tests.real.rigs.sglang_server import load_plugins, prepare_server_args
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat

del OpenAIServingChat._process_tool_call_id
load_plugins()
flags = ["--tool-call-parser", "toolwire", "--reasoning-parser", "toolwire"]
prepare_server_args(["--model-path", "dummy", *flags]).check_server_args()
"""


def test_vllm(tmp_path):
    (tmp_path / "change.py").write_text(CHANGED_VLLM)
    change = ["--tool-parser-plugin", str(tmp_path / "change.py")]
    message = r"cannot run in vllm 0\.36.*Parser\.parse_delta no longer takes"
    with pytest.raises(StartupError, match=message), serve_family("vllm", "glm47", *change):
        pass


def test_sglang(pytestconfig):
    command = [sys.executable, "-c", CHANGED_SGLANG]
    place = {"cwd": pytestconfig.rootpath, "env": environment_of("sglang")}
    run = subprocess.run(command, capture_output=True, text=True, **place)
    assert "cannot run in sglang 1.0" in run.stderr
    assert "_process_tool_call_id is gone" in run.stderr
