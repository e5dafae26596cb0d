"""A model folder without weights, for a server whose model is scripted."""

import json
from importlib import resources
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

TOKENIZER = "ibm-granite/granite-4.0-350m"


def standin_model(
    folder,
    *,
    special_tokens=(),
    chat_template=None,
    end_of_turn=("<|end_of_text|>",),
    context=8192,
    config=None,
):
    """Write Granite's tokenizer, with these additions, and a tiny model's config to `folder`.

    The scripted model ends its turn with the first of `end_of_turn`. The chat template is
    Granite's own unless one is given. `config` changes the model's config.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))
    tokenizer.add_special_tokens([*special_tokens, *end_of_turn])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    if chat_template is None:
        chat_template = Path(hf_hub_download(TOKENIZER, "chat_template.jinja")).read_text("utf-8")
    (folder / "chat_template.jinja").write_text(chat_template, "utf-8")

    ends = [tokenizer.token_to_id(token) for token in end_of_turn]
    files = {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": end_of_turn[0],
            "clean_up_tokenization_spaces": False,
        },
        "generation_config.json": {"eos_token_id": ends},
        "config.json": _config(ends, tokenizer.get_vocab_size(), context) | (config or {}),
    }
    return _write(folder, files)


def mistral_model(folder, version):
    """A folder in Mistral's own layout, for which both engines pick Mistral's tokenizer.

    Its vocabulary is the Tekken file that comes with mistral-common, as the given version has it.
    """
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    source = resources.files("mistral_common") / "data" / "tekken_240911.json"
    tekken = json.loads(source.read_bytes())
    tekken.pop("multimodal", None)
    tekken["config"]["version"] = f"v{version}"
    if version > 7:
        older = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names = [*older, "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
        tekken["special_tokens"] = [
            {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
        ]
    config = _config(2, tekken["config"]["default_vocab_size"], 8192)
    config |= {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    Path(folder, "consolidated.safetensors").touch()
    return _write(Path(folder), {"tekken.json": tekken, "config.json": config})


def _config(ends, vocabulary_size, context):
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "eos_token_id": ends,
        "vocab_size": vocabulary_size,
        "max_position_embeddings": context,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
    }


def _write(folder, files):
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
