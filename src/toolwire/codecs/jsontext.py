"""JSON as text. Values are never decoded and encoded again, so numbers keep their digits."""

import json
import re
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring
from typing import Any, NoReturn

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

MAX_DEPTH = 256
"""Nesting of one value. Deeper JSON would overflow the stack of the client that loads it."""

NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?")
_SEPARATORS = re.compile(r"[ \t\r\n]*+[{,:]?[ \t\r\n]*+")

quote: Callable[[str], str] = encode_basestring


def encodable(text: str) -> str:
    """`text` with lone surrogates as the escapes that they came from, so that it can be sent."""
    return text.encode("utf-8", "backslashreplace").decode()


class Number(str):
    """A JSON number, as it was written."""


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


load = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=_refuse).decode
_scan: Callable[[str, int], tuple[Any, int]] = json.JSONDecoder(
    parse_int=len, parse_float=len, parse_constant=_refuse
).scan_once  # type: ignore[attr-defined]

# Many times as fast as `members`, but it refuses lone surrogates.
_decode_members = Decoder(dict[str, Raw]).decode


def members(text: str) -> Iterator[tuple[str, str]]:
    """Each key of a valid JSON object, with the text of its value."""
    position = _skip_separators(text, 0)
    while text[position] != "}":
        key, position = _scan(text, position)
        start = _skip_separators(text, position)
        end = _scan(text, start)[1]
        yield key, text[start:end]
        position = _skip_separators(text, end)


def _skip_separators(text: str, position: int) -> int:
    return _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]


def last_values(text: str) -> dict[str, str]:
    """The text of each key's last value in a JSON object. It raises what msgspec does."""
    return {key: str(value, "utf-8") for key, value in _decode_members(text).items()}


def without_repeats(text: str) -> str:
    """A JSON object with each key once. The last value wins, as in `json.loads`."""
    try:
        last = last_values(text)
    except (DecodeError, UnicodeEncodeError):
        last = dict(members(text))
    return "{" + ", ".join(f"{quote(key)}: {value}" for key, value in last.items()) + "}"
