"""Remembers the ids of the text between control tokens, so that a turn costs only what is new.

A tokenizer encodes each such passage by itself. Its ids depend only on its text and on the tokens
at either end, which may strip its spaces, or by their absence give it a first word's prefix.
"""

import sys
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from toolwire.gateway.vocabulary import Vocabulary

_MAX_BYTES = 64 * 2**20
"""Of text and ids. That is about seven million tokens of English."""
_ENTRY_BYTES = 400


class _Passage(Struct, frozen=True, cache_hash=True, gc=False):
    salt: str
    before: str
    text: str
    after: str


class PassageCache:
    def __init__(self, vocabulary: Vocabulary, max_bytes: int = _MAX_BYTES) -> None:
        self._vocabulary = vocabulary
        self._ids: OrderedDict[_Passage, array[int]] = OrderedDict()
        """Of each passage and the token after it. The least recently used comes first."""
        self._room = max_bytes

    def encode(self, parts: Sequence[str], salt: str = "") -> list[int]:
        """The same as the vocabulary gives. Prompts with different salts share nothing."""
        texts, tokens = parts[::2], parts[1::2]
        if not self._vocabulary.separators.keys() >= set(tokens):
            return self._vocabulary.encode(parts)
        passages = [
            _Passage(salt, before, text, after)
            for text, (before, after) in zip(texts, pairwise(["", *tokens, ""]), strict=True)
        ]
        new = [passage for passage in dict.fromkeys(passages) if passage not in self._ids]
        if new and not self._learn(new):
            return self._vocabulary.encode(parts)
        prompt = array("I")
        for passage in passages:
            prompt += self._ids[passage]
            self._ids.move_to_end(passage)
        while self._room < 0:
            self._room += _size(*self._ids.popitem(last=False))
        return prompt.tolist()

    def _learn(self, passages: list[_Passage]) -> bool:
        """Encodes them as one prompt, and cuts that at its tokens. False if it cannot be cut."""
        parts, places = [""], []
        for passage in passages:
            parts += [passage.before, ""] if passage.before else []
            parts[-1] = passage.text
            places.append(len(parts) // 2)
            parts += [passage.after, ""] if passage.after else []
        ids, tokens = self._vocabulary.encode(parts), parts[1::2]
        separators = {self._vocabulary.separators[token] for token in tokens}
        ends = [at for at, id in enumerate(ids, 1) if id in separators]
        if len(ends) != len(tokens):  # Text has given one of their ids, such as the unknown one.
            return False
        cuts = [0, *ends, len(ids)]
        for passage, place in zip(passages, places, strict=True):
            own = self._ids[passage] = array("I", ids[cuts[place] : cuts[place + 1]])
            self._room -= _size(passage, own)
        return True


def _size(passage: _Passage, ids: "array[int]") -> int:
    return _ENTRY_BYTES + sys.getsizeof(passage.text) + len(passage.salt) + ids.itemsize * len(ids)
