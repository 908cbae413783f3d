"""A comparison's two plots."""

import statistics

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from vlp_hf.comparison.results import Comparison, Entry

_MARKERS = "osD^vP*X<>h"


def latency(entry: Entry) -> float:
    return entry.costs["visual_ms"] + entry.costs["fusion_ms"]


def scores(comparison: Comparison) -> Figure:
    """A panel for each metric, with a bar for each mean and a dot for each seed, or for one seed its interval."""
    entries, metrics = comparison.entries, comparison.metrics
    figure = Figure((2.5 + 2.2 * len(metrics), 1 + 0.35 * len(entries)), layout="constrained")
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for panel, metric in zip(panels, metrics, strict=True):
        for row, entry in enumerate(entries.values()):
            if values := [100 * value for value in entry.values(metric)]:
                panel.barh(row, statistics.fmean(values), color=f"C{row}", alpha=0.6)
                panel.plot(values, [row] * len(values), "k.")
                if len(values) == 1:
                    panel.hlines(row, *(100 * end for end in entry.interval(metric)), "k")
        panel.set_title(metric.label)
    panels[0].set_yticks(range(len(entries)), list(entries), parse_math=False)
    panels[0].invert_yaxis()
    return figure


def score_against_latency(comparison: Comparison) -> Figure:
    """A panel for each task. Whiskers span the seeds."""
    metrics = list({metric.task: metric for metric in reversed(comparison.metrics)}.values())[::-1]
    figure = Figure((2.5 + 3 * len(metrics), 3.6), layout="constrained")
    marks = {}
    for panel, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for row, (name, entry) in enumerate(comparison.entries.items()):
            if values := [100 * value for value in entry.values(metric)]:
                marker, ms = f"C{row % 10}{_MARKERS[row % len(_MARKERS)]}", latency(entry)
                panel.vlines(ms, min(values), max(values), f"C{row}")
                (marks[name],) = panel.plot(ms, statistics.fmean(values), marker)
        panel.set(title=metric.label, xlabel="ms for one example", xscale="log")
        panel.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
        )
    for label in figure.legend(marks.values(), marks, loc="outside right center", frameon=False).get_texts():
        label.set_parse_math(False)
    return figure
