"""Checks of the kinds of argument that several of this package's names take."""

from collections.abc import Iterable

from toolwire.mistakes import expect, wrong_type


def expect_function(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise wrong_type(name, value, "a function")


def strings(name: str, values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise wrong_type(name, values, "a list of strings")
    given = tuple(values)
    for value in given:
        expect(f"each of {name}", value, str, "a string")
    return given
