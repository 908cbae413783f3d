"""The error that users can fix, and the checks that many places share."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A mistake in a file, argument or setting. The message names the cause and the fix in one line."""


def require_kind(name: str, value: object, like: object) -> None:
    """Refuse a setting that is not the kind of value that its default, `like`, is."""
    kinds: dict[type, Any] = {bool: bool, int: Integral, float: Real, str: str, tuple: tuple | list}
    if not isinstance(value, kinds.get(type(like), object)):
        raise InputError(f"{name} is {value!r}, but must be a value like {like!r}.")


def require_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Refuse a `name` that is none of the `choices` of its `kind`, such as "task"."""
    if name not in choices:
        raise InputError(f"There is no {kind} {name}. Choose from {', '.join(choices)}.")


def require_settings(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a setting that its `owner` would not read."""
    for name in given:
        if name not in known:
            raise InputError(f"{owner} has no setting {name}. Choose from {', '.join(sorted(known))}.")


def require_format(name: object, version: int, newest: int) -> None:
    """Refuse stored data that a later release wrote."""
    if version > newest:
        raise InputError(f"{name} has format version {version}. Upgrade vlp_hf to read it.")
