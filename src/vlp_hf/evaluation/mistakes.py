"""Where a score comes from: each row's verdict, as a table and as a page."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from vlp_hf.data.image_ids import own_id
from vlp_hf.data.spreadsheets import write_table
from vlp_hf.evaluation.classifications import ValuePredictions
from vlp_hf.evaluation.predictions import GradedRow, LabelPredictions, Scores
from vlp_hf.processing.images import read_image
from vlp_hf.utils.writing import write_whole

_NUM_CONFUSIONS = 15
_NUM_MISTAKES = 48
_MAX_OF_ONE_CONFUSION = 4  # so that one habit of the model does not fill the page
_TITLES = {
    "map": "mean average precision",
    "macro_f1": "macro F1",
    "auroc": "AUROC",
    "mae": "mean absolute error",
    "pearson": "correlation",
}
_THUMBNAIL_SIZE = (384, 384)


def write_predictions(path: Path, choices: LabelPredictions) -> None:
    """Each row with its prediction and, if it has references, whether that was right."""

    def cells(row: GradedRow) -> list[Any]:
        images = _joined([image["path"] for image in row.images])
        grade = [row.accuracy > 0, row.accuracy] if row.references else [None, None]
        return [row.id, images, row.text, _joined(row.references), row.prediction, row.score, *grade]

    graded = choices.graded_rows()
    if isinstance(choices, ValuePredictions):
        rows = ([*cells(row)[:4], row.score, error] for row, error in zip(graded, choices.errors(), strict=True))
        write_table(path, [*choices.header, "prediction", "error"], rows)
    else:
        write_table(path, [*choices.header, "prediction", "score", "correct", "accuracy"], map(cells, graded))


def _joined(values: list[str]) -> Any:
    return values[0] if len(values) == 1 else values or None


def write_report(path: Path, choices: LabelPredictions, scores: Scores, model: str, data: str) -> None:
    """One HTML page, which holds its own pictures: the commonest confusions, and the most confident mistakes."""
    rows = choices.graded_rows()
    mistakes = sorted((row for row in rows if row.accuracy == 0), key=lambda row: -row.score)
    if isinstance(choices, ValuePredictions):
        by_error = sorted(zip(rows, choices.errors(), strict=True), key=lambda pair: -abs(pair[1] or 0))
        mistakes = [row for row, _ in by_error]
    expected = _expected_answers(rows, choices.key)
    totals = Counter(map(expected, rows))
    confusions = Counter((expected(row), row.prediction) for row in mistakes)

    shown = Counter[tuple[str, str]]()
    worst: list[GradedRow] = []
    for row in mistakes:
        shown[expected(row), row.prediction] += 1
        if shown[expected(row), row.prediction] <= _MAX_OF_ONE_CONFUSION and len(worst) < _NUM_MISTAKES:
            worst.append(row)

    source = resources.files(__package__).joinpath("mistakes.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        model=model,
        data=data,
        scores=scores,
        titles=_TITLES,
        num_mistakes=len(mistakes),
        confusions=confusions.most_common(_NUM_CONFUSIONS),
        totals=totals,
        worst=worst,
        max_of_one_confusion=_MAX_OF_ONE_CONFUSION,
        counted=lambda references: Counter(references).most_common(),
        own_id=own_id,
        thumbnail=_thumbnail,
    )
    write_whole(path, page.encode(errors="backslashreplace").decode())  # a file's name may be any bytes


def _expected_answers(rows: Sequence[GradedRow], key: Callable[[str], str]) -> Callable[[GradedRow], str]:
    """A function that gives a row's commonest reference, spelled as it most often is."""
    typed = Counter(reference for row in rows for reference in row.references)
    spellings = {key(answer): answer for answer, _ in reversed(typed.most_common())}

    def expected(row: GradedRow) -> str:
        counts = Counter(spellings[key(reference)] for reference in row.references)
        return max(counts, key=counts.__getitem__, default="")

    return expected


def _thumbnail(reference: dict[str, Any]) -> str | None:
    """The picture as a data URL. Precomputed regions have none."""
    if "offset" in reference:
        return None
    image = read_image(reference)
    image.thumbnail(_THUMBNAIL_SIZE)
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
