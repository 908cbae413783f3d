"""NLVR2's accuracy and consistency (Suhr et al. 2019)."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from datasets import Value

from vlp_hf.errors import InputError
from vlp_hf.metrics.base import Metric, check_lengths
from vlp_hf.metrics.bootstrap import summarize


class Nlvr2(Metric):
    """`accuracy` of labels, 1 for True and 0 for False.

    `identifiers` adds `consistency`, the share of statements that are judged rightly for all their image pairs.
    """

    prediction = reference = Value("int64")

    def _compute(
        self,
        predictions: list[int],
        references: list[int],
        identifiers: Sequence[str] | None = None,
        intervals: bool = False,
    ) -> dict[str, Any]:
        check_lengths(predictions, identifiers=identifiers)
        if others := {*predictions, *references} - {0, 1}:
            raise InputError(f"Labels must be 1 (True) or 0 (False); got {others.pop()}. Score a split with labels.")
        correct = [prediction == reference for prediction, reference in zip(predictions, references, strict=True)]
        if identifiers is None:
            return summarize({"accuracy": correct}, intervals)
        statements = defaultdict(list)
        for identifier, is_correct in zip(identifiers, correct, strict=True):
            statements[_statement(identifier)].append(is_correct)
        examples = {"accuracy": correct, "consistency": list(map(all, statements.values()))}
        return summarize(examples, intervals, {"accuracy": list(map(_statement, identifiers))})


def _statement(identifier: str) -> tuple[str, ...]:
    """`split-set-pair-sentence` without the pair. Any other identifier is a statement of its own."""
    fields = identifier.split("-")
    return (*fields[:2], fields[3]) if len(fields) == 4 else (identifier,)
