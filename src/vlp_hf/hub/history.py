"""Where a model's weights came from. The record lies in `config.history`, so it holds no path and no secret."""

import os
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import PureWindowsPath
from typing import Any, Literal, TypedDict

import yaml
from huggingface_hub.errors import HTTPError
from huggingface_hub.repocard import metadata_load
from transformers import PreTrainedConfig
from transformers.utils import cached_file

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TOKEN = re.compile(r"hf_[A-Za-z0-9]{20,}")
_PRIVATE_KEY = re.compile(r"(.+_)?(token|dir)")


class Event(TypedDict, total=False):
    kind: Literal["loaded", "started", "trained"]  # "started" takes a part of the model from a pretrained network
    source: str  # a Hub id, or the last part of a path
    license: str
    task: str
    steps: int
    datasets: list[str]
    recipe: dict[str, Any]
    results: dict[str, float]
    evaluated_on: dict[str, str]  # name and split
    metadata: dict[str, Any]  # for the card, as the user gave it


def history_of(config: PreTrainedConfig) -> list[Event]:
    return list(getattr(config, "history", ()))


def record(config: PreTrainedConfig, event: Event) -> None:
    if (history := history_of(config))[-1:] != [event]:
        config.history = [*history, event]


def record_source(
    config: PreTrainedConfig, kind: Literal["loaded", "started"], name: str | PathLike[str], **hub: Any
) -> None:
    """Note that weights came from `name`, with the licence that its card states."""
    event = Event(kind=kind, source=public(name))
    if is_hub_id(event["source"]) and (license := _license_of(name, hub)):
        event["license"] = license
    record(config, event)


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name))


def public(value: object) -> Any:
    """`value` without tokens and folder settings, and with each path or URL cut to its last part."""
    if isinstance(value, Mapping):
        return {public(key): public(each) for key, each in value.items() if not _PRIVATE_KEY.fullmatch(str(key))}
    if isinstance(value, list | tuple):
        return [public(each) for each in value]
    if not isinstance(value, str | PathLike):
        return value
    text = _TOKEN.sub("", str(value))
    if os.path.exists(text) or PureWindowsPath(text).drive or ("/" in text and not is_hub_id(text)):  # noqa: PTH110
        return PureWindowsPath(text.partition("?")[0]).name.rpartition("@")[2] or "folder"  # reads both separators
    return text


def _license_of(name: str | PathLike[str], hub_options: dict[str, Any]) -> str | None:
    try:
        card = cached_file(name, "README.md", **hub_options)
        license = card and (metadata_load(card) or {}).get("license")
    except (
        OSError,
        HTTPError,
        ValueError,
        yaml.YAMLError,
    ):  # a missing or broken card must not stop a model from loading
        return None
    return license if isinstance(license, str) else None
