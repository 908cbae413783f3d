"""The finished part of a batch job, from which a killed job goes on."""

import json
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlp_hf.utils.writing import saving


class Journal:
    """Predictions by key, in a hidden folder beside `output`. Each process of each try appends to its own file."""

    def __init__(self, output: Path) -> None:
        self._folder = output.with_name(f".{output.name}.vlp-journal")
        self._file = self._folder / f"{uuid.uuid4().hex}.jsonl"

    def read(self) -> dict[str, Any]:
        predictions = {}
        for path in self._folder.glob("*.jsonl"):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a line that the kill cut short
                    predictions.update(json.loads(line))
        return predictions

    def add(self, predictions: Mapping[str, Any]) -> None:
        with saving(self._folder):
            self._folder.mkdir(exist_ok=True)
            with self._file.open("a", encoding="ascii") as file:
                file.write(json.dumps(predictions) + "\n")

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
