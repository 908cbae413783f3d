"""Saved beside every vlp_hf model, so that transformers' Auto classes can load it with `trust_remote_code=True`.

Importing the package registers its classes, and each request then goes back to the Auto class that made it.
"""

from typing import Any

import transformers

try:  # transformers answers a bare import with advice to install by name, which may be a stranger's on PyPI
    import vlp_hf
except ModuleNotFoundError as error:
    if error.name != "vlp_hf":
        raise
    raise ImportError(
        "This model needs vlp_hf, which is not on PyPI. In a clone of its repository, run: pip install ."
    ) from error


class _Relay:
    @classmethod
    def from_pretrained(cls, name_or_path: str, /, **kwargs: Any) -> Any:
        auto_class = getattr(transformers, cls.__name__)
        return auto_class.from_pretrained(name_or_path, **kwargs | {"trust_remote_code": False})

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        """On a real class, this would make every later save copy that class's source file."""


class AutoConfig(_Relay): ...


class AutoProcessor(_Relay): ...


class AutoImageProcessor(_Relay):
    @classmethod
    def from_dict(cls, settings: dict[str, Any], **kwargs: Any) -> Any:
        return getattr(vlp_hf, settings["image_processor_type"]).from_dict(settings, **kwargs)
