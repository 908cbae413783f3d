"""A table with its predictions, as JSON holds them or as a spreadsheet does."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from vlp_hf.commands.predict_files import Row, ranked
from vlp_hf.data.readers.tables.formats import ABSENT, Cells
from vlp_hf.data.spreadsheets import as_json, as_records, write_table


@dataclass
class PredictedTable:
    """A table's own cells, and for each row an outcome: its `predictions`, or an `error`."""

    header: list[str]
    rows: list[Cells]
    outcomes: list[Row]
    has_vectors: bool = False

    @classmethod
    def from_rows(cls, rows: Sequence[Row], has_vectors: bool = False) -> Self:
        """From what `predict_files` gives."""
        header = [name for name in rows[0] if name not in ("predictions", "error")]
        return cls(header, [[row[name] for name in header] for row in rows], list(rows), has_vectors)

    @property
    def num_errors(self) -> int:
        return sum("error" in outcome for outcome in self.outcomes)

    def records(self) -> list[Row]:
        """The rows as JSON holds them."""
        return [json.loads(as_json(record)) for record in as_records(*self._nested())]

    def write(self, path: Path) -> None:
        write_table(path, *(self._nested() if path.suffix.lower() == ".jsonl" or self.has_vectors else self._flat()))

    def _nested(self) -> tuple[list[str], Iterator[Cells]]:
        pairs = zip(self.rows, self.outcomes, strict=True)
        title = "embedding" if self.has_vectors else "predictions"
        missing: list | None = None if self.has_vectors else []
        rows = ([*cells, _result(outcome, missing), outcome.get("error", ABSENT)] for cells, outcome in pairs)
        return self._header_with([title, "error"]), rows

    def _flat(self) -> tuple[list[str], Iterator[Cells]]:
        results = [ranked(outcome.get("predictions", [])) for outcome in self.outcomes]
        width = max(1, *map(len, results))
        endings = ["", *(f"_{rank}" for rank in range(2, width + 1))]
        titles = [name + ending for ending in endings for name in ("prediction", "score")]

        def row(cells: Cells, pairs: list[tuple[str, float]], outcome: Row) -> Cells:
            padding = [None] * 2 * (width - len(pairs))
            return [*cells, *(value for pair in pairs for value in pair), *padding, outcome.get("error")]

        return self._header_with([*titles, "error"]), map(row, self.rows, results, self.outcomes)

    def _header_with(self, titles: list[str]) -> list[str]:
        def unused(title: str) -> str:
            return unused(f"model_{title}") if title in self.header else title

        return [*self.header, *map(unused, titles)]


def as_vector(outcome: Row) -> Row:
    """An outcome with its embedding as an array, which takes an eighth of a list's memory."""
    return outcome if "error" in outcome else {"predictions": np.asarray(outcome["predictions"], np.float32)}


def _result(outcome: Row, missing: list | None) -> object:
    return missing if "error" in outcome else outcome["predictions"]
