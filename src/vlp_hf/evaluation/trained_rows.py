"""What a model remembers of its training data.

How its tables were read is in its config. Digests of its rows, and where they lay, are in a file that no push takes.
"""

import base64
import json
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from torch.utils.data import Subset
from transformers import PreTrainedConfig

from vlp_hf.checkpoints.repository import Repository
from vlp_hf.data.holdout import row_digests
from vlp_hf.errors import InputError, require_format
from vlp_hf.utils import ranks
from vlp_hf.utils.writing import write_whole

FILE = "training_rows.json"
FORMAT_VERSION = 1

_REMEMBERED = ("columns", "answer_separator", "exact_answers")


def remember_options(config: PreTrainedConfig, options: Mapping[str, Any]) -> None:
    remembered = {name: options[name] for name in _REMEMBERED if options.get(name)}
    if remembered or hasattr(config, "table_options"):
        config.table_options = remembered


def data_options_for(model: str | PathLike[str], source: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `load_dataset` that read `source` as `model` was trained to, unless `given` says otherwise.

    The training images count only for the training source, as another table's `1.jpg` is another picture.
    """
    record = _read(model)
    is_same = isinstance(source, str | PathLike) and _absolute(source) == record.get("source")
    images = {"images": record["images"]} if is_same and record["images"] and Path(record["images"]).exists() else {}
    return images | {"defaults": _table_options(model)} | dict(given)


def save_record(folder: Path, dataset: Dataset | None, data: Mapping[str, Any], start: str | None) -> None:
    """Record the rows of a run with this `data` section, and those that the model at `start` was trained on."""

    def digest(share: Subset) -> np.ndarray:
        return row_digests(share.dataset.select(share.indices))  # type: ignore[attr-defined]

    def write() -> None:
        digests = np.unique(np.concatenate([*shares, _digests(_read(start or ""))]))
        images = data.get("options", {}).get("images")
        record = {
            "format_version": FORMAT_VERSION,
            "source": data.get("source") and _absolute(data["source"]),
            "images": images and _absolute(images),
            "digests": base64.b64encode(digests.astype("<u8").tobytes()).decode(),
        }
        write_whole(folder / FILE, json.dumps(record))

    if dataset is None:  # streamed rows are not known
        (folder / FILE).unlink(missing_ok=True)
        return
    shares = ranks.share_out(digest, dataset)
    ranks.gather(lambda: write() if ranks.rank() == 0 else None)


def count_trained(model: str | PathLike[str], dataset: Dataset) -> int | None:
    """How many of these rows the model in a run's folder was trained on. None if it has no record."""
    if not (record := _read(model)):
        return None
    count = int(np.isin(row_digests(dataset), _digests(record)).sum())
    if count and ranks.rank() == 0:
        warnings.warn(f"{model} was trained on {count:,} of the {len(dataset):,} rows that are scored.", stacklevel=1)
    return count


def _table_options(model: str | PathLike[str]) -> dict[str, Any]:
    has_config = model and not Path(model).is_file()
    return Repository(model, {}).json("config.json").get("table_options", {}) if has_config else {}


def _read(model: str | PathLike[str]) -> dict[str, Any]:
    folder = Path(model).expanduser()
    path = (folder.parent if folder.name.startswith("checkpoint-") else folder) / FILE
    try:
        record = json.loads(path.read_bytes()) if model and path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged. Restore it, or delete it.") from error
    require_format(path, record.get("format_version", 1), FORMAT_VERSION)
    return record


def _digests(record: Mapping[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(record.get("digests", "")), "<u8")


def _absolute(path: str | PathLike[str]) -> str:
    return str(Path(path).expanduser().resolve())
