"""The error that users can fix."""

from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A mistake in a file, argument or setting. The message names the cause and the fix in one line."""


def require_kind(name: str, value: Any, like: Any) -> None:
    """Refuse a setting that is not the kind of value that its default, `like`, is."""
    kinds: dict[type, Any] = {bool: bool, int: Integral, float: Real, str: str, tuple: tuple | list}
    if not isinstance(value, kinds.get(type(like), object)):
        raise InputError(f"{name} is {value!r}, but must be a value like {like!r}.")
