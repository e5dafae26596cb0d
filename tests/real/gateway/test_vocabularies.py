"""On real vocabularies of each family, remembered ids are those of a fresh encoding."""

from pathlib import Path

import mistral_common
import pytest
from tokenizers import Tokenizer

from tests.gateway.test_passages import prompts
from toolwire.gateway.makers import MistralVocabulary
from toolwire.gateway.passages import PassageCache
from toolwire.gateway.vocabulary import load_vocabulary
from toolwire.models import Model


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("ibm-granite/granite-4.0-350m", ["<|start_of_role|>", "<|end_of_text|>"]),
        ("FacebookAI/roberta-base", ["<s>", "<mask>"]),
        ("google/flan-t5-small", ["</s>", "<extra_id_0>"]),
        ("google-bert/bert-base-uncased", ["[CLS]", "[SEP]"]),
    ],
    ids=["byte-level BPE", "a token that strips", "SentencePiece", "WordPiece"],
)
def test_a_tokenizer_file(name, tokens):
    model = Model(name)
    vocabulary = load_vocabulary(model, "")
    assert vocabulary.separators.keys() >= set(tokens)
    cache, theirs = PassageCache(vocabulary), Tokenizer.from_file(str(model.file("tokenizer.json")))
    for parts in prompts(tokens):
        assert cache.encode(parts) == theirs.encode("".join(parts), add_special_tokens=False).ids


@pytest.mark.parametrize(
    "name", ["tekken_240911.json", "mistral_instruct_tokenizer_241114.model.v7"]
)
def test_mistrals_own(tmp_path, name):
    path = Path(mistral_common.__file__).parent / "data" / name
    vocabulary = MistralVocabulary(Model(tmp_path), path, None)
    cache = PassageCache(vocabulary)
    for parts in prompts(["<s>", "[INST]"]):
        assert cache.encode(parts) == vocabulary.encode(parts)
