"""Grammar engines behind one interface, over a small vocabulary that random walks can cover."""

import re
from functools import cache, lru_cache

import llguidance

from toolwire.formats import resolve

END = "<|end of test|>"
_PUNCTUATION = list("!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")
_WORDS = ["tea", "123", ".py", "true", "null", "None", "7", "1.5", "-0", "e5", '"}', '",', "\\n"]
_SPECIAL = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


class Vocabulary:
    """Every byte, some words, and a format's markers: whole, and as the tokens inside them."""

    def __init__(self, format):
        markers = [marker for marker in resolve(format).markers if len(marker) > 1]
        self.special = list(dict.fromkeys(_SPECIAL.findall(" ".join(markers))))
        groups = [
            [*self.special, *markers],
            _PUNCTUATION,
            list("\"'[]{},:"),
            list("abcdefghijklmnopqrstuvwxyzABCDEFTZ"),
            list("0123456789"),
            [" ", "\n", "\t", "\r", "\n\n", "  "],
            ["é", "日", "🙂", "\xa0"],
            _WORDS,
        ]
        words = [word.encode() for group in groups for word in group]
        self.tokens = list(dict.fromkeys([bytes([byte]) for byte in range(256)] + words))
        self.ids = {token: id for id, token in enumerate(self.tokens)}
        self.groups = [{self.ids[word.encode()] for word in group} for group in groups]
        self.end = len(self.tokens)
        self.end_text = (*resolve(format).end_of_turn, END)[0]
        self.everything = frozenset(range(self.end + 1))
        longest_first = sorted(self.special, key=len, reverse=True)
        self._split = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})").split

    def encode(self, text, special=False):
        """By characters, but for the special tokens if there are to be any."""
        parts = self._split(text) if special else [text]
        pieces = [p.encode() for at, part in enumerate(parts) for p in ([part] if at % 2 else part)]
        return [id for p in pieces for id in ([self.ids[p]] if p in self.ids else p)]


vocabulary = cache(Vocabulary)


class Matcher:
    """A subclass has `reset()`, `take(id) -> bool` and `allowed() -> set of ids`."""

    special = False

    def __init__(self, constraint):
        self.vocabulary = vocabulary(constraint.format)

    def refusal(self, text):
        """The start of `text`, up to what the grammar refuses. None if it accepts all of it."""
        self.reset()
        ids = self.vocabulary.encode(text, self.special)
        for at, id in enumerate(ids, 1):
            if not self.take(id):
                return b"".join(self.vocabulary.tokens[id] for id in ids[:at])
        return None if self.vocabulary.end in self.allowed() else text.encode() + END.encode()

    def accepts(self, text):
        return self.refusal(text) is None

    def walk(self, rng, steps=500):
        """A random text of the grammar, or None if it is not finished in so many tokens."""
        self.reset()
        words, text = self.vocabulary, b""
        for _ in range(steps):
            allowed = self.allowed()
            assert allowed, f"a dead end after {text!r}"
            if words.end in allowed and (len(allowed) == 1 or rng.random() < 0.1):
                return text.decode()
            groups = [found for group in words.groups if (found := group & allowed)]
            id = rng.choice(sorted(rng.choice(groups or [allowed - {words.end}])))
            text += words.tokens[id]
            assert self.take(id), f"the mask allowed the last token of {text!r}"
        return None


@lru_cache(1024)
def set_bits(mask):
    number = int.from_bytes(mask, "little")
    return frozenset(bit for bit in range(number.bit_length()) if number >> bit & 1)


class Llguidance(Matcher):
    def __init__(self, constraint):
        super().__init__(constraint)
        words = self.vocabulary
        special = {token: words.ids[token.encode()] for token in words.special if self.special}
        tokenizer = _tokenizer(words, self.special)
        self.matcher = llguidance.LLMatcher(tokenizer, constraint.lark(special), log_level=0)
        assert not self.matcher.is_error(), self.matcher.get_error()

    def reset(self):
        self.current = self.matcher.deep_copy()

    def take(self, id):
        return self.current.try_consume_tokens([id]) == 1

    def allowed(self):
        mask = self.current.compute_bitmask()
        assert not self.current.is_error(), self.current.get_error()
        return set_bits(mask)


class LlguidanceWithSpecialTokens(Llguidance):
    special = True


@cache
def _tokenizer(words, special):
    class Tokenizer:
        eos_token_id, bos_token_id = words.end, None
        tokens = (*words.tokens, END.encode())
        special_token_ids = (words.end, *(words.ids[t.encode()] for t in words.special if special))

        def __call__(self, text):
            return list(text if isinstance(text, bytes) else text.encode())

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(Tokenizer()))
