"""A comparison as a Markdown page with plots, beside its JSON file."""

import json
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from vlp_hf.comparison import plots
from vlp_hf.comparison.published import TABLES
from vlp_hf.comparison.results import Comparison, Entry, Metric
from vlp_hf.errors import InputError

_MARK = "<!-- Written by vlp-hf compare, which replaces it. -->"
_LEAD_MARKS = {0: "", 1: " ▲", -1: " ▼"}
_COST_HEADER = ("Model", "Visual embedding, ms", "Fusion, ms", "Parameters, M", "Operations, G")


def require_own_files(folder: Path, name: str) -> None:
    """Refuse to replace anything but an earlier report."""
    page, *others = _paths(folder, name)
    ours = page.is_file() and page.read_bytes().startswith(_MARK.encode())
    if not ours and (taken := next((path for path in (page, *others) if path.exists()), None)):
        raise InputError(f"{taken} is not part of an earlier report. Move it, or choose another --output.")


def write_report(comparison: Comparison, folder: Path, name: str) -> dict[str, str]:
    """Returns the paths of the files, and the table of scores."""
    page, figures, scores_plot, latency_plot = _paths(folder, name)
    folder.mkdir(parents=True, exist_ok=True)
    table = "\n\n".join([scores_table(comparison), *_trained_on(comparison)])
    costs = {name: entry.costs for name, entry in comparison.entries.items()}
    blocks = [
        f"{_MARK}\n# {_text(comparison.title)}",
        "## Scores",
        table,
        _legend(comparison),
        _counts(comparison),
        f"![Scores]({quote(scores_plot.name)})",
        "## Costs",
        _costs_table(costs),
        f"The median for one example, on {_text(comparison.hardware)}. Visual embedding includes any detector.",
        f"![Score against latency]({quote(latency_plot.name)})",
    ]
    if comparison.full_size_costs:
        method = "With random weights, on one 640x480 picture, on the same hardware."
        blocks += ["## Costs at the papers' sizes", _costs_table(comparison.full_size_costs), method]
    for caption, source, (header, *rows) in (TABLES[key] for key in comparison.published):
        blocks += ["## Quoted, not measured here", f"{caption}. Quoted from {source}.", _table(header, rows)]
    page.write_text("\n\n".join(blocks) + "\n", "utf-8")
    figures.write_text(json.dumps(comparison.to_dict(), indent=2, ensure_ascii=False) + "\n", "utf-8")
    plots.scores(comparison).savefig(scores_plot)
    plots.score_against_latency(comparison).savefig(latency_plot)
    return {"table": table, "report": str(page), "json": str(figures), "plot": str(latency_plot)}


def scores_table(comparison: Comparison) -> str:
    first, metrics = next(iter(comparison.entries.values())), comparison.metrics
    rows = [
        (_text(name), *(_score(entry, first, metric) for metric in metrics), _number(plots.latency(entry)))
        for name, entry in comparison.entries.items()
    ]
    return _table(("Model", *(metric.label for metric in metrics), "ms"), rows)


def _score(entry: Entry, first: Entry, metric: Metric) -> str:
    if not (values := [100 * value for value in entry.values(metric)]):
        return ""
    low, high = (100 * end for end in entry.interval(metric))
    spread = f"± {statistics.stdev(values):.1f}" if len(values) > 1 else f"({low:.0f} to {high:.0f})"
    return f"{statistics.fmean(values):.1f} {spread}{_LEAD_MARKS[entry.lead_over(first, metric)]}"


def _legend(comparison: Comparison) -> str:
    count = len(comparison.seeds)
    spread = (
        f"the mean and standard deviation of {count} seeds"
        if count > 1
        else "shown with 95% intervals over the examples"
    )
    beyond = "by over three standard errors" if count > 1 else "with no overlap of the intervals"
    return f"Scores are multiplied by 100, and are {spread}. ▲ and ▼ are above and below the first row {beyond}."


def _trained_on(comparison: Comparison) -> Iterator[str]:
    for name, entry in comparison.entries.items():
        for task, (scores, *_) in entry.scores.items():
            if count := scores.get("trained_on"):
                yield f"{_text(name)} was trained on {count:,} of the {scores['examples']:,} rows scored for {task}."


def _counts(comparison: Comparison) -> str:
    counts = dict.fromkeys(
        f"{by_seed[0]['examples']:,} for {task}"
        for entry in comparison.entries.values()
        for task, by_seed in entry.scores.items()
    )
    return f"Examples scored: {', '.join(counts)}."


def _costs_table(costs: dict[str, dict[str, float]]) -> str:
    units = {"visual_ms": 1, "fusion_ms": 1, "parameters": 1e6, "operations": 1e9}
    rows = [(_text(name), *(_number(own[key] / unit) for key, unit in units.items())) for name, own in costs.items()]
    return _table(_COST_HEADER, rows)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.3f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Aligned, so that it reads well in a terminal too."""
    table = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in table)


def _text(text: str) -> str:
    """A user's words, which must not act as Markdown or HTML."""
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", plain)


def _paths(folder: Path, name: str) -> list[Path]:
    return [folder / f"{name}{ending}" for ending in (".md", ".json", "-scores.png", "-latency.png")]
