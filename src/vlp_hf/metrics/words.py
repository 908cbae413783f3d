"""Captions to the words that COCO's caption evaluator scores, without the Java tokenizer that it runs."""

import unicodedata
from collections import Counter

import regex  # unlike `re`, it counts vowel signs and other marks as parts of a word

from vlp_hf.errors import InputError

ORDERS = (1, 2, 3, 4)

Ngrams = Counter[tuple[str, ...]]

_CLITIC = r"(?:n't|'(?:s|re|ve|ll|d|m))\b"
_WORD = regex.compile(
    rf"""
      (?:[a-z]\.){{2,}}                             # u.s.
    | (?:mr|mrs|ms|dr|st|mt|jr|etc|vs|inc|ave)\.
    | \d+(?:[.,:]\d+)+                              # 2.5, 1,000, 10:30
    | {_CLITIC} | 'n'
    | \w+(?:[-/]\w+|\.[a-z]\w*|(?<=\b[dlo])'\w+)*   # t-shirt, and/or, example.com, o'clock
    | [^\w\s\p{{P}}`] | [\#%&*/@\\()\[\]{{}}]       # a symbol is a word, and punctuation is dropped
    """,
    regex.VERBOSE,
)
# A character, with its marks, of the scripts that put no space between words.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]\p{M}*")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def words_of(caption: str) -> list[str]:
    """Lower-case words by the Penn Treebank's rules, such as "is n't". Unspaced scripts give characters."""
    text = unicodedata.normalize("NFC", caption.lower())
    text = regex.sub("[\u2018\u2019]", "'", text)
    text = regex.sub(rf"(?<=\w)(?={_CLITIC})|(?<=\bcan)(?=not\b)", " ", text)
    text = _UNSPACED.sub(r" \g<0> ", text)
    return [_BRACKETS.get(word, word) for word in _WORD.findall(text)]


def reference_words(references: list[list[str]]) -> list[list[list[str]]]:
    """The words of each image's references. An image whose references have none cannot be scored."""
    words = [list(map(words_of, texts)) for texts in references]
    for number, truths in enumerate(words):
        if not any(truths):
            raise InputError(f"Example {number} has no reference with a word in it. Score a split that has captions.")
    return words


def ngrams_of(words: list[str], order: int) -> Ngrams:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))
