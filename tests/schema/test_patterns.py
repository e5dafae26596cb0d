"""The search for a pattern agrees with `re`, and gives up where that would not end."""

import re
import unicodedata
from itertools import product

import pytest

from toolwire.schema.chars import category
from toolwire.schema.patterns import Search

TEXTS = ["".join(chars) for size in range(5) for chars in product("ab1-", repeat=size)]


@pytest.mark.parametrize(
    "pattern",
    [
        *["", "a", "^a", "a$", "^$", "^a|b$", "^(a|b)*$", "^(a*)*1", r"^\d{2,3}$", "^[^a-]+$"],
        *["^(?!a).{2}", "a(?=b1)", "^(a?){3}b", "^(a|){2,}$", r"[a-\d]{4}", "(^|-)a(-|$)", "b{2}"],
    ],
)
def test_a_search_agrees_with_re(pattern):
    reference = re.compile(pattern.replace(r"a-\d", r"a\-\d"))
    for text in TEXTS:
        assert Search(text).finds(pattern) == bool(reference.search(text)), text


def test_a_pattern_that_backtracks_is_decided():
    assert Search("a" * 60 + "!").finds("^(a+)+$") is False
    assert Search("a" * 60).finds("^(a|aa)+$") is True


@pytest.mark.parametrize(
    "pattern", ["(a", "[a", r"(a)\1", "(?<=a)b", "(?i)a", "a{2,1}", "(" * 999 + ")" * 999]
)
def test_an_unsupported_pattern_is_undecided(pattern):
    assert Search("ab").finds(pattern) is None


def test_the_steps_are_shared_by_all_patterns_and_run_out():
    assert Search("a" * 1_000_000).finds("a+b") is None
    search = Search("a" * 50)
    found = [search.finds("^a*$") for _ in range(1000)]
    assert (found[0], found[-1]) == (True, None)


@pytest.mark.parametrize("name", ["L", "Nd", "C"])
def test_a_category_has_the_characters_of_unicodedata(name):
    for char in map(chr, [*range(0, 0xD800, 7), *range(0xE000, 0x110000, 97)]):
        assert (char in category(name)) == unicodedata.category(char).startswith(name)
