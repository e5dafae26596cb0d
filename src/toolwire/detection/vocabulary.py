"""The tokens of a model that are markup."""

import re

from toolwire.jsonfiles import read_json
from toolwire.models import Model

_TEKKEN_DEFAULTS = ["[INST]", "[/INST]", "[TOOL_CALLS]"]
"""Some of the control tokens that a tekken.json has when it lists none."""
_VERSIONED_SENTENCEPIECE = ("tokenizer.model.v7", "tokenizer.model.v3", "tokenizer.model.v2")
MISTRAL_FILES = ("tekken.json", *_VERSIONED_SENTENCEPIECE)


def markup_tokens(model: Model) -> list[str]:
    if model.added_tokens:
        return list(model.added_tokens)
    if path := model.file("tekken.json"):
        try:
            listed = read_json(path).get("special_tokens") or ()
            return [token["token_str"] for token in listed] or _TEKKEN_DEFAULTS
        except (ValueError, AttributeError, KeyError, TypeError):
            raise ValueError(f"{path} is not a Tekken vocabulary") from None
    for path in filter(None, map(model.file, _VERSIONED_SENTENCEPIECE)):
        # The file is a protocol buffer, in which each piece stands as it is.
        return [piece.decode() for piece in re.findall(rb"\[/?[A-Z_]{4,}\]", path.read_bytes())]
    return []
