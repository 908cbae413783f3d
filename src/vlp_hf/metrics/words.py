"""Captions to the words that COCO's caption evaluator scores, without the Java tokenizer that it runs."""

import re
from collections import Counter

ORDERS = (1, 2, 3, 4)

Ngrams = Counter[tuple[str, ...]]

_CLITIC = r"(?:n't|'(?:s|re|ve|ll|d|m))\b"
_WORD = re.compile(
    rf"""
      (?:[a-z]\.){{2,}}                             # u.s.
    | (?:mr|mrs|ms|dr|st|mt|jr|etc|vs|inc|ave)\.
    | \d+(?:[.,:]\d+)+                              # 2.5, 1,000, 10:30
    | {_CLITIC} | 'n'
    | \w+(?:[-/]\w+|\.[a-z]\w*|(?<=\b[dlo])'\w+)*   # t-shirt, and/or, example.com, o'clock
    | [^\w\s.,;:?!'"`\-\u2013\u2014\u2026\u201c\u201d]   # a symbol is a word, and punctuation is dropped
    """,
    re.VERBOSE,
)
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def words_of(caption: str) -> list[str]:
    """Lower-case words by the Penn Treebank's rules, such as "is n't" and "can not"."""
    text = re.sub("[\u2018\u2019]", "'", caption.lower())
    text = re.sub(rf"(?<=\w)(?={_CLITIC})|(?<=\bcan)(?=not\b)", " ", text)
    return [_BRACKETS.get(word, word) for word in _WORD.findall(text)]


def ngrams_of(words: list[str], order: int) -> Ngrams:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))
