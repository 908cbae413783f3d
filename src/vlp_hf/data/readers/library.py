"""Sources that the `datasets` library reads: its own objects, folders that it saved, and Hub ids."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import datasets

from vlp_hf.data.readers.options import Options
from vlp_hf.data.splits import select, split_in
from vlp_hf.errors import InputError

_HUB_ID = re.compile(r"\w[\w.-]*/(?!.*\.(csv|tsv|txt|xlsx|jsonl?|parquet|arrow|ya?ml|zip|tar|gz|pt)$)[\w.-]+")
_PARQUET_COPY = "refs/convert/parquet"  # where the Hub keeps the rows of a set that is a script


def as_datasets(source: Any, split: str | None, options: Options) -> Mapping[str, Any] | None:
    """The source's tables by split, or None if it is a path for our own readers."""
    if isinstance(source, str) and _HUB_ID.fullmatch(source) and not Path(source).parent.exists():
        return _from_hub(source, split, options)
    options.refuse(["config", "revision"], "the source is not a Hub id")
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        if not any((path / name).is_file() for name in ("state.json", "dataset_dict.json")):
            return None
        source = datasets.load_from_disk(str(path))
    if isinstance(source, datasets.Dataset | datasets.IterableDataset):
        name = str(source.split or "train").partition("[")[0]  # of a slice such as train[:10%]
        return {split_in(name) or name: source}
    if isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        return source
    raise InputError(f"A source must be a path, a Hub id or a `datasets` object, not {type(source).__name__}.")


def _from_hub(name: str, split: str | None, options: Options) -> datasets.DatasetDict:
    try:
        return _download(name, split, options, options.revision)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{name} is no local path, and cannot be loaded from the Hub: {cause}") from error


def _download(name: str, split: str | None, options: Options, revision: str | None) -> datasets.DatasetDict:
    """`datasets.load_dataset(split=)` fetches every split, so it is given the files of the wanted ones alone."""
    try:
        builder = datasets.load_dataset_builder(name, options.config, revision=revision)
    except RuntimeError as error:
        if revision is not None or "scripts are no longer supported" not in str(error):
            raise
        return _download(name, split, options, _PARQUET_COPY)
    files = builder.config.data_files or {}
    if split is None or len(files) < 2 or options.columns.get("split"):  # a lone split may have a split column
        return datasets.load_dataset(name, options.config, revision=revision)
    options.columns["split"] = None
    wanted = {each: list(files[each]) for each in select(split, list(map(str, files)))}
    return datasets.load_dataset(
        name, options.config, revision=revision, data_files=wanted, features=builder.info.features
    )
