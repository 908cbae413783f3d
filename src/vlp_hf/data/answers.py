"""The answers that a question-answering head chooses from."""

import warnings
from collections import Counter

from datasets import Dataset

from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError


def build_answer_vocabulary(dataset: Dataset, min_count: int = 1) -> list[str]:
    """The answers given at least `min_count` times, as they were typed: commonest first, ties in text order."""
    counts = Counter(answer for answers in column_values(dataset, "answers") for answer in answers)
    answers = sorted(answer for answer, count in counts.items() if count >= min_count)
    if not answers:
        raise InputError(f"No answer is given {min_count} times or more. Lower min_count, or use a split with answers.")
    spellings = {answer.casefold(): answer for answer in answers}
    if twin := next((answer for answer in answers if spellings[answer.casefold()] != answer), None):
        warnings.warn(f"{twin!r} and {spellings[twin.casefold()]!r} are learnt as two answers.", stacklevel=2)
    return sorted(answers, key=lambda answer: -counts[answer])
