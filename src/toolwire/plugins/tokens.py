"""Reads a format's boundaries from token ids, which is all that parts of an engine have."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from toolwire.models import end_of_turn_ids
from toolwire.parsing import boundaries, starts_in_reasoning
from toolwire.plugins.mistral import control_tokens
from toolwire.syntax import Format

_TAIL_TOKENS = 32
"""Longer than any template's generation prompt."""


class Tokens:
    def __init__(self, format: Format, tokenizer: Any) -> None:
        self._format, self._tokenizer = format, tokenizer
        self._controls = controls = control_tokens(tokenizer)
        self._split = re.compile(f"({'|'.join(map(re.escape, controls)) or '(?!)'})").split
        marks = boundaries(format)
        self.openers = tuple(opener.strip() for opener in marks.reasoning_openers)
        self.closers = tuple(closer.strip() for closer in marks.reasoning_closers)
        self._call_openers = tuple(opener.strip() for opener in marks.call_openers)
        self.closer_is_one_token = [len(self.encode(closer)) for closer in self.closers] == [1]
        # No marker has more tokens than bytes.
        self._span = max((len(mark.encode()) for mark in self.openers + self.closers), default=0)
        # Spares the scheduler's loop a decode for nearly every token.
        self._may_close = lru_cache(maxsize=None)(self._has_last_character_of_closer)

    def end_of_turn_ids(self, configured: int | Iterable[int] | None) -> frozenset[int]:
        """The tokens with which the model ends its turn, with those `configured` for it."""
        spellings, own = self._format.end_of_turn, self._tokenizer.eos_token_id
        return end_of_turn_ids(spellings, self.encode, own, configured)

    @cached_property
    def foreign_to_reasoning(self) -> dict[str, int]:
        """The single tokens, by their text, with which a model would leave its block unclosed."""
        spelt = [ids[0] for ids in map(self.encode, self._call_openers) if len(ids) == 1]
        needed = {token for closer in self.closers for token in self.encode(closer)}
        ids = {*spelt, *self.end_of_turn_ids(None)} - needed
        return {self._decode([token]): token for token in sorted(ids)}

    @cached_property
    def closer_stands_alone(self) -> bool:
        """Reasoning's proper closer shares no token with the text on either side."""
        return bool(self.closers) and all(
            self.encode(side + self.closers[0] + side)[1:-1] == self.encode(self.closers[0])
            for side in ".a"
        )

    def prompt_tail(self, ids: Sequence[int] | None, continued: bool = False) -> str:
        """Enough of a prompt to tell where its reply starts. A `continued` turn has any length."""
        return self._decode(ids if continued else ids[-_TAIL_TOKENS:]) if ids else ""

    def opens_reasoning(self, prompt: str) -> bool:
        return starts_in_reasoning(self._format, prompt)

    def closes_reasoning(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.closers[:1])  # the others are repairs

    def leaves_reasoning_to_model(self, prompt: str) -> bool:
        settled = self.opens_reasoning(prompt) or self.closes_reasoning(prompt)
        return bool(self.openers) and not settled

    def begins_with_opener(self, ids: Sequence[int]) -> bool:
        return self._decode(ids[: self._span]).lstrip().startswith(self.openers)

    def completes_closer(self, ids: Sequence[int], position: int) -> bool:
        """Whether the token at `position` ends reasoning, in however many tokens it is spelt."""
        if not self._may_close(ids[position]):
            return False
        window = ids[max(0, position - self._span) : position + 1]
        before, after = self._decode(window[:-1]), self._decode(window)
        return any(after.count(closer) > before.count(closer) for closer in self.closers)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for number, part in enumerate(self._split(text)):
            if number % 2:
                ids.append(self._controls[part])
            elif part:
                ids += self._tokenizer.encode(part, add_special_tokens=False)
        return ids

    def _has_last_character_of_closer(self, token: int) -> bool:
        text = self._decode([token])
        return any(closer[-1] in text for closer in self.closers) or "\ufffd" in text

    def _decode(self, ids: Sequence[int]) -> str:
        # Engines mark images and padding with ids that the tokenizer cannot take.
        known = [token for token in ids if 0 <= token < 2**31]
        return str(self._tokenizer.decode(known, skip_special_tokens=False))
