"""A run's folder: whose it is, and whether a run may start or go on in it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from vlp_hf.errors import InputError
from vlp_hf.hub import remote_code
from vlp_hf.training import seals
from vlp_hf.training.recipe import Recipe
from vlp_hf.training.unreadable import UNREADABLE_FILE
from vlp_hf.utils.writing import flush, remove_drafts, saving, write_whole

RECIPE_FILE, INPUTS_FILE, RESULTS_FILE = "training_recipe.yaml", "training_inputs.json", "results.json"

_LOCK_FILE = ".lock"
_MODEL_FILES = re.compile(
    r"model\b.*\.safetensors|(|\w*processor_|tokenizer_)config\.json|tokenizer\.json|region_source|text_tower"
)
_RUN_FILES = re.compile(r"checkpoint-\d+|training_\w+\.(json|bin)|(results|trainer_state|unreadable_images)\.json")
# What a resumed run may change, such as the setting that stopped it.
_FREE_SETTINGS = {
    "output_dir",
    "data.max_unreadable",
    "training.save_total_limit",
    "training.report_to",
    "training.disable_tqdm",
}


@dataclass
class RunFolder:
    """The folder `path`, as `recipe` wants to use it."""

    path: Path
    recipe: Recipe

    def check(self) -> None:
        """Refuse a folder that holds anything but this recipe's unfinished run, or what it may overwrite."""
        names = {path.name for path in self.path.glob("[!.]*")}
        if self.recipe.overwrite:
            self._require_inputs_elsewhere()
        if names <= {RECIPE_FILE, INPUTS_FILE}:  # nothing was saved yet
            return
        if RECIPE_FILE not in names:
            self._require_no_clash(names)
        if self.recipe.overwrite:
            return
        advice = "Choose another output_dir, or add overwrite=true."
        if RECIPE_FILE not in names or RESULTS_FILE in names:
            raise InputError(f"{self.path} holds a finished run or other files. {advice}")
        saved = _settings(yaml.safe_load((self.path / RECIPE_FILE).read_bytes()))
        given = _settings(self.recipe.described())
        if changed := {key for key in saved | given if saved.get(key) != given.get(key)} - _FREE_SETTINGS:
            raise InputError(
                f"{self.path} holds an unfinished run with another {min(changed)}. Restore it to resume. {advice}"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock of a run that is killed."""
        lock = FileLock(self.path / _LOCK_FILE, blocking=False)
        with saving(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another run is training in {self.path}. Choose another output_dir.") from None
        try:
            yield
        finally:
            lock.release()

    def claim(self, inputs: dict[str, Any], labels: dict[int, str]) -> Path | None:
        """Mark the locked folder as this run's. Returns the checkpoint to go on from, if any.

        Args:
            inputs: what a resumed run needs unchanged and the recipe does not fix, by the names that an error uses.
            labels: the model's `id2label`.
        """
        self.check()  # another run may have ended here while this one loaded its data
        checkpoints = seals.whole_checkpoints(self.path)
        last = checkpoints[-1] if checkpoints and not self.recipe.overwrite else None
        if last is not None:
            self._require_unchanged(last, inputs, labels)
        with saving(self.path):
            remove_drafts(self.path)
            if self.recipe.overwrite:  # an earlier model stays until the new one is whole
                for checkpoint in checkpoints:
                    seals.discard(checkpoint)
            write_whole(self.path / RECIPE_FILE, yaml.safe_dump(self.recipe.described(), sort_keys=False))
            write_whole(self.path / INPUTS_FILE, json.dumps(inputs, indent=2))
            if last is None:
                (self.path / UNREADABLE_FILE).unlink(missing_ok=True)
                (self.path / RESULTS_FILE).unlink(missing_ok=True)
        return last

    def finish(self, results: dict[str, Any]) -> None:
        """Mark the run as finished, once the model is on the disk."""
        with saving(self.path):
            for path in self.path.glob("model*.safetensors"):
                flush(path)
            write_whole(self.path / RESULTS_FILE, json.dumps(results, indent=2))

    def _require_no_clash(self, names: set[str]) -> None:
        """In a folder that is no run of ours, only a model that we saved may be replaced."""
        clashes = set(filter(_RUN_FILES.fullmatch, names))
        if remote_code.FILE not in names:
            clashes.update(filter(_MODEL_FILES.fullmatch, names))
        if clashes:
            raise InputError(
                f"{self.path} holds {min(clashes)}, which no recipe wrote and this run would replace. "
                "Choose another output_dir."
            )

    def _require_inputs_elsewhere(self) -> None:
        for key, value in _settings(self.recipe.model, "model").items():
            if not isinstance(value, str) or not Path(value).is_dir():
                continue
            if Path(value).resolve().is_relative_to(self.path.resolve()):
                raise InputError(f"overwrite=true would destroy {value}, this run's {key}. Choose another output_dir.")

    def _require_unchanged(self, checkpoint: Path, inputs: dict[str, Any], labels: dict[int, str]) -> None:
        seals.check_seal(checkpoint)
        record = self.path / INPUTS_FILE
        saved = json.loads(record.read_bytes()) if record.is_file() else {}
        changed = [name for name, value in inputs.items() if saved.get(name, value) != value]
        saved_labels = json.loads((checkpoint / "config.json").read_bytes()).get("id2label")
        if saved_labels and saved_labels != {str(index): label for index, label in labels.items()}:
            changed.append("labels")
        if changed:
            raise InputError(
                f"The {changed[0]} have changed since {checkpoint} was saved. Restore them to resume, or go on from "
                f"its weights with model.checkpoint={checkpoint} and another output_dir."
            )


def _settings(values: Any, key: str = "") -> dict[str, Any]:
    """Nested values by their dotted keys."""
    if not isinstance(values, dict):
        return {key.removeprefix("."): values}
    return {name: leaf for part, value in values.items() for name, leaf in _settings(value, f"{key}.{part}").items()}
