"""Mistral's own tokenizer, which the engines pick for a checkpoint in Mistral's layout.

It has no chat template to detect a format from, and never encodes text to a control token.
"""

from typing import Any


def control_tokens(tokenizer: Any) -> dict[str, int]:
    """Its control tokens by their text, and none for any other kind of tokenizer."""
    backend = getattr(tokenizer, "transformers_tokenizer", tokenizer)  # vLLM wraps it.
    if not any(base.__name__ == "MistralCommonBackend" for base in type(backend).__mro__):
        return {}
    vocabulary = backend.tokenizer.instruct_tokenizer.tokenizer
    return {vocabulary.id_to_piece(id): id for id in vocabulary.special_ids}
