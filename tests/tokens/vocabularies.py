"""Small tokenizers of the two kinds that `tokenizers` has, which need no download."""

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

SPECIAL = ["<|im_end|>", "<|im_start|>", "<|pad|>", "<fill>", "<stop>", "<|user|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


def byte_level(*words):
    """Every byte, and `words`, each of which is text or bytes."""
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    unprintable = [byte for byte in range(256) if chr(byte) not in alphabet]
    letters = dict(zip(unprintable, range(256, 324), strict=True))
    spelt = [word if isinstance(word, bytes) else word.encode() for word in words]
    names = [*sorted(alphabet), *(word.decode("latin-1").translate(letters) for word in spelt)]
    vocabulary = {name: id for id, name in enumerate(names)}
    # It takes the longest token that fits, so a word needs no merges.
    model = models.WordPiece(
        vocabulary, continuing_subword_prefix="", max_input_chars_per_word=10_000
    )
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _with_added_tokens(tokenizer)


def sentencepiece():
    """Llama 2's kind: a space before the text, and bytes for what the vocabulary lacks."""
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    names += ["▁", "▁▁", "▁H", "\ufffd", *map(chr, range(33, 127))]
    merges = [("▁", "H"), ("▁", "▁")]
    vocabulary = {name: id for id, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return _with_added_tokens(tokenizer)


def _with_added_tokens(tokenizer):
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(MARKERS)
    return tokenizer
