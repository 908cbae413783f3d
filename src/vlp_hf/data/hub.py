"""Sources that the `datasets` library reads: its own objects, folders that it saved, and Hub ids."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import datasets

from vlp_hf.data.splits import split_in
from vlp_hf.errors import InputError

_HUB_ID = re.compile(r"\w[\w.-]*/(?!.*\.(csv|tsv|txt|jsonl?|parquet|arrow|ya?ml|zip|tar|gz|pt)$)[\w.-]+")


def as_datasets(source: Any, config: str | None) -> Mapping[str, Any] | None:
    """The source's tables by split, or None if it is a path for our own readers."""
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        if any((path / name).is_file() for name in ("state.json", "dataset_dict.json")):
            source = datasets.load_from_disk(str(path))
        elif isinstance(source, str) and _HUB_ID.fullmatch(source) and not path.parent.exists():
            source = _from_hub(source, config)
        else:
            return None
    if isinstance(source, datasets.Dataset | datasets.IterableDataset):
        return {split_in(str(source.split)): source}
    if isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        return source
    raise InputError(f"A source must be a path, a Hub id or a `datasets` object, not {type(source).__name__}.")


def _from_hub(name: str, config: str | None) -> datasets.DatasetDict:
    try:
        return datasets.load_dataset(name, config)
    except (OSError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{name} is no local path, and cannot be loaded from the Hub: {cause}") from error
