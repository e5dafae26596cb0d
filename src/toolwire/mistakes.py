"""The error for a caller's value of the wrong type."""

from collections.abc import Iterable
from types import UnionType


def expect(name: str, value: object, kinds: type | UnionType, wanted: str) -> None:
    """`name` is the argument's, and `wanted` says in words what `kinds` allows."""
    if not isinstance(value, kinds):
        raise wrong_type(name, value, wanted)


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def as_flag(name: str, value: object) -> bool:
    """Takes None, 0, 1 and NumPy's booleans too."""
    if value not in (True, False, None):
        raise wrong_type(name, value, "a bool")
    return bool(value)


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
