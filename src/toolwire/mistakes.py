"""The error for a caller's value of the wrong type."""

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
