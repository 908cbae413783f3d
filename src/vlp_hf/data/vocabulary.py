"""One list of object or attribute names for several detection sets."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from datasets import Dataset

from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError

Field = Literal["labels", "attributes"]


class Vocabulary:
    """Names in order, and the aliases that stand for them. Letter case and spacing do not matter."""

    def __init__(self, names: Iterable[str], aliases: Mapping[str, str] | None = None) -> None:
        self.names = list(names)
        self._aliases = {_plain(alias): _plain(name) for alias, name in (aliases or {}).items()}
        self._by_spelling = {self._merged(name): name for name in reversed(self.names)}
        self._by_spelling |= {_plain(name): name for name in self.names}

    def get(self, name: str) -> str | None:
        """The vocabulary's name for `name`, or None if it has none."""
        return self._by_spelling.get(_plain(name)) or self._by_spelling.get(self._merged(name))

    def _merged(self, name: str) -> str:
        name, seen = _plain(name), []
        while name in self._aliases and name not in seen:
            seen.append(name)
            name = self._aliases[name]
        return min(seen[seen.index(name) :]) if name in seen else name  # names that are aliases of each other

    @classmethod
    def merge(
        cls,
        datasets: Iterable[Dataset],
        aliases: Mapping[str, str] | None = None,
        min_count: int = 1,
        field: Field = "labels",
    ) -> "Vocabulary":
        """The names with at least `min_count` instances in all: the first set's, then those that each other set adds.

        Within a set the commonest come first. `aliases` maps an alias to the name that it joins.
        """
        merged, counts = cls([], aliases)._merged, Counter[str]()
        names: dict[str, None] = {}
        for dataset in datasets:
            for name, count in Counter(_names(dataset, field)).items():
                counts[merged(name)] += count
            frequent = (name for name, count in counts.items() if name and count >= min_count)
            names |= dict.fromkeys(sorted(frequent, key=lambda name: (-counts[name], name)))
        if not names:
            raise InputError(f"None of the {field} has {min_count} instances. Lower min_count, or use a set with some.")
        return cls(names, aliases)


def read_aliases(path: str | PathLike[str]) -> dict[str, str]:
    """Alias to name, from lines of `name,alias,alias`, as in Visual Genome's `object_alias.txt`."""
    groups = (line.split(",") for line in Path(path).read_text("utf-8-sig").splitlines())
    return {alias: name for name, *aliases in groups for alias in aliases}


def relabel(dataset: Dataset, labels: Vocabulary, attributes: Vocabulary | None = None) -> Dataset:
    """The rows under the vocabularies' names. Boxes and attributes that have none are left out, with a warning."""
    label_names = _translation(dataset, "labels", labels)
    attribute_names = _translation(dataset, "attributes", attributes) if attributes else None

    def renamed(objects: dict[str, list[Any]]) -> dict[str, Any]:
        kept = [index for index, label in enumerate(objects["labels"]) if label in label_names]
        objects = {name: [values[index] for index in kept] for name, values in objects.items()}
        objects["labels"] = [label_names[label] for label in objects["labels"]]
        if attribute_names is not None:
            objects["attributes"] = [
                list(dict.fromkeys(attribute_names[name] for name in names if name in attribute_names))
                for names in objects["attributes"]
            ]
        return {"objects": objects}

    return dataset.map(renamed, input_columns="objects", features=dataset.features, desc="Relabelling")


def _translation(dataset: Dataset, field: Field, vocabulary: Vocabulary) -> dict[str, str]:
    counts = Counter(_names(dataset, field))
    names = {name: known for name in counts if (known := vocabulary.get(name))}
    if outside := Counter({name: count for name, count in counts.items() if name not in names}):
        commonest = outside.most_common(1)[0][0]
        warnings.warn(
            f"Left out {outside.total()} {field} outside the vocabulary, such as {commonest!r}.", stacklevel=3
        )
    return names


def _names(dataset: Dataset, field: Field) -> Iterator[str]:
    for values in column_values(dataset, "objects", field):
        yield from values if field == "labels" else (name for names in values for name in names)


def _plain(name: str) -> str:
    return " ".join(name.lower().split())
