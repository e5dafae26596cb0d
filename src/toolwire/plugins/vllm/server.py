"""Reads from vLLM's configuration what a deployment needs to know."""

from typing import Any

from toolwire.plugins.deployment import Decoder


def decoder_of(config: Any, tokenizer: Any, strict_level: str | None) -> Decoder:
    outputs = config.structured_outputs_config
    backend = "xgrammar" if outputs.backend == "auto" else outputs.backend
    return Decoder(
        backend=backend,
        waits_for_reasoning=not outputs.enable_in_reasoning,
        strict=strict_level == "parameter",
        obstacle=_obstacle(config, tokenizer, backend),
    )


def _obstacle(config: Any, tokenizer: Any, backend: str) -> str | None:
    if config.model_config.is_diffusion:
        return "it runs a diffusion model"
    if backend == "xgrammar":
        from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

        try:  # As the engine core would, on the first request with a grammar.
            XgrammarBackend(config, tokenizer, config.model_config.get_vocab_size())
        except Exception as error:
            return f"xgrammar cannot take its tokenizer ({error})"
    return None


def keep_markers(tokenizer: Any, markers: tuple[str, ...]) -> None:
    """vLLM's Mistral tokenizer drops `[CALL_ID]` even when asked to keep special tokens."""
    if getattr(tokenizer, "IS_MISTRAL_TOKENIZER", False):
        tokenizer._special_tokens_set -= set(markers)
