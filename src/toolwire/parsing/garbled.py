"""Tells a value that holds markup from one that has swallowed some by accident."""

import re
from typing import Final

from toolwire.parsing.call import DOUBLED_CLOSER, FOREIGN_VALUE, OpenCall
from toolwire.parsing.tags import CallTags

_TAGS: Final = r"(?:<[^<>\n]*+>\w*+(?=<)|<[^<>\n]*+>|[\s,]|<[^<>\n=]*+=\W?)"
_WORD_AFTER_TAGS: Final = re.compile(rf"{_TAGS}++([\w.-]++)[\"':<>]")
_BARE_KEY: Final = re.compile(r"([\w.-]++):")
_ENDS_IN_TAG: Final = re.compile(r"(?:[^<\s]*+<[^<>\n]*+>?){1,2}+\s*+")


def is_garbled(call: OpenCall, repairs: list[str], tags: CallTags) -> bool:
    """Whether the call, as it was read, has a value that the model cannot have meant."""
    absent = [key for key in call.signature.keys if key not in call.counts]
    for text in call.misfits:
        words = _BARE_KEY.findall(text, 0, 256)
        if tags.are_in(text) or any(word.endswith(tuple(absent)) for word in words):
            return True
    is_damaged = any(why not in (FOREIGN_VALUE, DOUBLED_CLOSER) for why in repairs)
    for text, closer in call.with_markup:
        counts, positions = tags.unmatched(text), tags.positions(text)
        if not positions or not (counts[-1][0] or (len(counts) > 1 and counts[0] == (0, 0))):
            continue  # Its tags are in pairs, and the first of them is an opener.
        if closer.repairs or max(call.counts.values()) > 1:
            return True
        # Its first tag leads straight to one of the call's other keys.
        key = _WORD_AFTER_TAGS.match(text, positions[0])
        if key is not None and key[1] in absent:
            return True
        # It ends in a tag, in a call whose own tags are out of order.
        last = positions[-1]
        if (is_damaged or closer.is_accepted) and _ENDS_IN_TAG.fullmatch(text, last):
            return True
    return False
