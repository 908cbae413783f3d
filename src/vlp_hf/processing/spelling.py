"""When two typed answers are the same answer."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache


@lru_cache(maxsize=2**16)
def answer_key(answer: str) -> str:
    """Equal for spellings that differ in case, spacing, Unicode form, a final full stop, or `3.0` for `3`."""
    text = unicodedata.normalize("NFKC", answer).casefold()
    text = " ".join(text.split())
    text = re.sub(r"(?<=[^. ]) ?\.$", "", text)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


class Spellings:
    """Finds a model's answer or label however it is typed: `Red.` is `red`, unless the model has both."""

    def __init__(self, id2label: Mapping[int, str]) -> None:
        self._exact = {label: index for index, label in id2label.items()}
        self._by_key = {answer_key(label): index for label, index in reversed(self._exact.items())}

    def find(self, typed: str) -> int | None:
        return self._exact[typed] if typed in self._exact else self._by_key.get(answer_key(typed))
