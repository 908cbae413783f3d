"""A comparison's figures, as its JSON file holds them."""

import statistics
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from vlp_hf.tasks import TASKS

FORMAT_VERSION = 1
_STANDARD_ERRORS = 3  # about the 95% point of Student's t for three seeds a side


class Metric(NamedTuple):
    label: str
    task: str
    key: str


METRICS = [Metric(title, task.name, key) for task in TASKS.values() for key, title in task.compared_scores.items()]


@dataclass
class Entry:
    """One variation or saved model."""

    scores: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by task, then by seed
    models: dict[str, list[str]] = field(default_factory=dict)  # likewise
    costs: dict[str, float] = field(default_factory=dict)

    def add(self, task: str, model: str, scores: dict[str, Any]) -> None:
        self.scores.setdefault(task, []).append(scores)
        self.models.setdefault(task, []).append(model)

    def values(self, metric: Metric) -> list[float]:
        return [scores[metric.key] for scores in self.scores.get(metric.task, ()) if metric.key in scores]

    def interval(self, metric: Metric) -> tuple[float, float]:
        """The first seed's 95% bootstrap interval over the examples."""
        return self.scores[metric.task][0][f"{metric.key}_interval"]

    def lead_over(self, other: "Entry", metric: Metric) -> int:
        """1 if this entry is ahead beyond noise, -1 if it is behind, and otherwise 0."""
        own, others = self.values(metric), other.values(metric)
        if not (own and others):
            return 0
        if min(len(own), len(others)) < 2:
            (low, high), (other_low, other_high) = self.interval(metric), other.interval(metric)
            return (low > other_high) - (high < other_low)
        gap = statistics.fmean(own) - statistics.fmean(others)
        noise = _STANDARD_ERRORS * sum(statistics.variance(each) / len(each) for each in (own, others)) ** 0.5
        return (gap > noise) - (gap < -noise)


@dataclass
class Comparison:
    title: str
    entries: dict[str, Entry]
    hardware: str
    seeds: list[int] = field(default_factory=list)
    full_size_costs: dict[str, dict[str, float]] = field(default_factory=dict)
    published: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in METRICS if any(entry.values(metric) for entry in self.entries.values())]

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | asdict(self)
