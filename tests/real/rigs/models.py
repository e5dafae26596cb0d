"""A model folder without weights, for a server whose model is scripted."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

TOKENIZER = "ibm-granite/granite-4.0-350m"


def standin_model(
    folder, *, special_tokens=(), chat_template=None, end_of_turn=("<|end_of_text|>",), context=8192
):
    """Write Granite's tokenizer, with these additions, and a tiny model's config to `folder`.

    The scripted model ends its turn with the first of `end_of_turn`. The chat template is
    Granite's own unless one is given.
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
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "dtype": "bfloat16",
            "eos_token_id": ends,
            "vocab_size": tokenizer.get_vocab_size(),
            "max_position_embeddings": context,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
