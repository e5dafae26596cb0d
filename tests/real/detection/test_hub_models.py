"""Detection and the check on the files of real models."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import toolwire
from toolwire.cli import main
from toolwire.formats import known_formats

GRANITE = "ibm-granite/granite-4.0-350m"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
SMOLLM2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def as_folder(id):
    return snapshot_download(id, allow_patterns=["*.json", "*.jinja"], ignore_patterns=["*/*"])


given_as = pytest.mark.parametrize(
    "given", [str, as_folder, AutoTokenizer.from_pretrained], ids=["id", "folder", "tokenizer"]
)


@given_as
@pytest.mark.parametrize(("id", "name"), [(GRANITE, "granite4"), (SMOLLM3, "hermes")])
def test_a_real_models_format(given, id, name):
    assert toolwire.detect(given(id)).name == name


@given_as
def test_a_real_model_with_no_tool_format(given):
    with pytest.raises(ValueError, match=r"has no tool format.*its chat template takes no tools"):
        toolwire.detect(given(SMOLLM2))


def test_a_real_vocabulary_that_many_formats_share():
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM3)
    tokenizer.chat_template = None
    with pytest.raises(ValueError, match=r"candidates: .*hermes.*qwen3_coder"):
        toolwire.detect(tokenizer)


def test_granites_own_template_passes_the_check(capsys):
    assert main(["check", "--model", GRANITE]) == 0
    assert capsys.readouterr().out.endswith("granite4: 16 of 16 cases come back the same\n")


def package(name):
    return Path(find_spec(name).origin).parent


@pytest.mark.parametrize(
    ("shipped", "name"),
    [
        ("tekken_240911.json", "tekken.json"),
        ("mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3"),
        ("mistral_instruct_tokenizer_241114.model.v7", "tokenizer.model.v7"),
    ],
)
def test_mistrals_real_vocabularies(tmp_path, shipped, name):
    (tmp_path / name).symlink_to(package("mistral_common") / "data" / shipped)
    assert toolwire.detect(tmp_path).name == "mistral"


def test_every_model_type_is_one_that_transformers_or_an_engine_defines():
    files = [
        *package("transformers").glob("models/*/configuration_*.py"),
        *package("vllm").glob("transformers_utils/**/*.py"),
        *package("vllm").glob("models/**/*.py"),
        *package("sglang").glob("srt/configs/**/*.py"),
    ]
    assignment = re.compile(r"""model_type(?:: str)? *= *["']([\w.-]+)""")
    defined = {name for file in files for name in assignment.findall(file.read_text("utf-8"))}
    assert {name for format in known_formats() for name in format.model_types} <= defined
