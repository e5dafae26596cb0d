"""The tokens with which a model ends its turn."""

from collections.abc import Callable, Iterable, Sequence


def end_of_turn_ids(
    spellings: Iterable[str],
    encode: Callable[[str], Sequence[int]],
    *configured: int | Iterable[int] | None,
) -> frozenset[int]:
    """Those of a format's `spellings` that are one token, and every `eos_token_id` configured."""
    ids = {tokens[0] for tokens in map(encode, spellings) if len(tokens) == 1}
    for given in configured:
        ids.update([given] if isinstance(given, int) else given or ())
    return frozenset(ids)
