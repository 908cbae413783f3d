"""The answers that a question-answering head chooses from."""

from collections import Counter
from collections.abc import Callable, Sequence

from datasets import Dataset

from vlp_hf.data.schema import column_values
from vlp_hf.errors import InputError
from vlp_hf.processing.spelling import answer_key

# A data set's description outlives `select`, `map` and `concatenate_datasets`.
_EXACT = "Answers are compared as in the official evaluation."


def mark_exact(dataset: Dataset) -> Dataset:
    """Mark a set whose spellings are each an answer of their own."""
    dataset.info.description = _EXACT
    return dataset


def answer_key_for(dataset: Dataset) -> Callable[[str], str]:
    """A function that is equal for the spellings that are one answer in this set."""
    return str if _EXACT in dataset.info.description else answer_key


def count_spellings(dataset: Dataset, column: str) -> Counter[str]:
    """How often each value in a column of lists is given, under the spelling that is typed most often."""
    key = answer_key_for(dataset)
    typed = Counter(value for values in column_values(dataset, column) for value in values or ())
    counts = Counter[str]()
    spellings: dict[str, str] = {}
    for value in sorted(typed, key=lambda value: (-typed[value], len(value), value)):
        counts[spellings.setdefault(key(value), value)] += typed[value]
    return counts


def build_answer_vocabulary(dataset: Dataset, min_count: int = 1, known: Sequence[str] = ()) -> list[str]:
    """The answers given at least `min_count` times, each as most often typed: commonest first, ties in text order.

    The answers that a model has `known` so far come before them, in their own order and spelling. Every choice
    of a multiple-choice question is an answer, however rare.
    """
    key = answer_key_for(dataset)
    counts = count_spellings(dataset, "answers")
    answers = [answer for answer, count in counts.items() if count >= min_count]
    if not answers:
        raise InputError(f"No answer is given {min_count} times or more. Lower min_count, or use a split with answers.")
    if "choices" in dataset.column_names:
        keys = set(map(key, answers))
        answers += [choice for choice in count_spellings(dataset, "choices") if key(choice) not in keys]
    known_keys = set(map(key, known))
    new = [answer for answer in answers if key(answer) not in known_keys]
    return [*known, *sorted(new, key=lambda answer: (-counts[answer], answer))]
