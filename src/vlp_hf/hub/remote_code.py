"""Pointing the Auto classes at `auto_classes.py`."""

from importlib import resources
from os import PathLike
from pathlib import Path

FILE = "auto_classes.py"


def auto_map(*auto_classes: str) -> dict[str, str]:
    return {name: f"{Path(FILE).stem}.{name}" for name in auto_classes}


def save(folder: str | PathLike[str]) -> None:
    Path(folder, FILE).write_bytes(resources.files("vlp_hf.hub").joinpath(FILE).read_bytes())
