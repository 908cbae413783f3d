"""When two typed answers are the same answer."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=2**16)
def answer_key(answer: str) -> str:
    """Equal for spellings that differ in case, spacing, Unicode form, a final full stop, or `3.0` for `3`."""
    text = unicodedata.normalize("NFKC", answer).casefold()
    text = " ".join(text.split())
    text = re.sub(r"(?<=[^. ]) ?\.$", "", text)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)
