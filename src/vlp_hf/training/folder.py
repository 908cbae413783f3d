"""A run's folder: whose it is, and which of its checkpoints are whole."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError

from vlp_hf.errors import InputError
from vlp_hf.training.recipe import Recipe
from vlp_hf.training.unreadable import UNREADABLE_FILE

RECIPE_FILE, RESULTS_FILE, SEAL_FILE = "training_recipe.yaml", "results.json", "whole.json"

_DRAFT = ".draft"
# What a resumed run may change, such as the setting that stopped it.
_FREE_SETTINGS = {
    "output_dir",
    "data.max_unreadable",
    "training.save_total_limit",
    "training.report_to",
    "training.disable_tqdm",
}


def resume_point(recipe: Recipe) -> str | None:
    """The checkpoint to go on from, if any. Refuses a folder that holds anything but this recipe's unfinished run."""
    folder = Path(recipe.output_dir)
    contents = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if recipe.overwrite or contents <= {RECIPE_FILE, _DRAFT}:
        return None
    advice = "Choose another output_dir, or add overwrite=true."
    if RECIPE_FILE not in contents or RESULTS_FILE in contents:
        raise InputError(f"{folder} holds a finished run or other files. {advice}")
    saved, given = _settings(yaml.safe_load((folder / RECIPE_FILE).read_bytes())), _settings(recipe.described())
    changed = {key for key in saved | given if saved.get(key) != given.get(key)} - _FREE_SETTINGS
    if changed:
        raise InputError(
            f"{folder} holds an unfinished run with another {min(changed)}. Restore it to resume. {advice}"
        )
    return last_whole_checkpoint(folder)


def claim(recipe: Recipe) -> None:
    """Mark the folder as this recipe's. To overwrite, clear what an earlier run could be resumed from."""
    folder = Path(recipe.output_dir)
    with saving(folder):
        if recipe.overwrite and (folder / RECIPE_FILE).is_file():
            for checkpoint in _checkpoints(folder):
                discard(checkpoint)
            for name in (UNREADABLE_FILE, RESULTS_FILE):
                (folder / name).unlink(missing_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / RECIPE_FILE, yaml.safe_dump(recipe.described(), sort_keys=False))


def finish(folder: Path, results: dict[str, Any]) -> None:
    """Mark the run as finished, once the model is on the disk."""
    _flush(folder, "*.safetensors")
    write_whole(folder / RESULTS_FILE, json.dumps(results, indent=2))


def seal(checkpoint: Path) -> None:
    """Record that a checkpoint is whole, once its files are on the disk."""
    write_whole(checkpoint / SEAL_FILE, json.dumps(_flush(checkpoint, "**/*"), indent=2))


def discard(checkpoint: Path) -> None:
    (checkpoint / SEAL_FILE).unlink(missing_ok=True)
    shutil.rmtree(checkpoint, ignore_errors=True)


def last_whole_checkpoint(folder: Path) -> str | None:
    return next((str(path) for path in reversed(_checkpoints(folder)) if (path / SEAL_FILE).is_file()), None)


def check_seal(checkpoint: Path) -> None:
    """Refuse a checkpoint whose files have changed size since it was sealed."""
    advice = f"Restore it, or delete {checkpoint} to resume from the checkpoint before it."
    try:
        sizes = json.loads((checkpoint / SEAL_FILE).read_bytes())
    except FileNotFoundError:  # another Trainer saved it
        return
    except ValueError as error:
        raise InputError(f"{checkpoint / SEAL_FILE} is damaged. {advice}") from error
    for name, size in sizes.items():
        path = checkpoint / name
        if (found := path.stat().st_size if path.is_file() else 0) != size:
            raise InputError(f"{path} has {found:,} bytes, but was saved with {size:,}. {advice}")


@contextmanager
def saving(path: Path) -> Iterator[None]:
    """Each library has an error of its own for a full disk."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot write {path}: {cause}. If the disk is full, free space and run again.") from error


def _checkpoints(folder: Path) -> list[Path]:
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*/")}
    return sorted((path for path in steps if steps[path].isdecimal()), key=lambda path: int(steps[path]))


def _flush(folder: Path, pattern: str) -> dict[str, int]:
    """Force the matching files to the disk. Returns their sizes."""
    files = [path for path in sorted(folder.glob(pattern)) if path.is_file()]
    for path in files:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def write_whole(path: Path, text: str) -> None:
    """Write a file whole or not at all."""
    with (draft := path.with_name(_DRAFT)).open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _settings(values: Any, key: str = "") -> dict[str, Any]:
    """Nested values by their dotted keys."""
    if not isinstance(values, dict):
        return {key.removeprefix("."): values}
    return {name: leaf for part, value in values.items() for name, leaf in _settings(value, f"{key}.{part}").items()}
