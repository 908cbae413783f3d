"""Finding a tokenizer, and what a model needs to know of it."""

import textwrap
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, BatchEncoding, BertTokenizer, PreTrainedTokenizerBase

DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"


class TruncationWarning(UserWarning):
    """Some texts lost their end."""


def load_tokenizer(source: Any = None) -> PreTrainedTokenizerBase:
    """A tokenizer from a Hub id, a folder or an uncased WordPiece `vocab.txt`. The default is BERT's."""
    if isinstance(source, PreTrainedTokenizerBase):
        return source
    path = Path(source or DEFAULT_TOKENIZER)
    if path.is_file():
        return BertTokenizer(vocab=str(path))
    if (path / "vocab.txt").is_file() and not (path / "tokenizer_config.json").is_file():
        return BertTokenizer.from_pretrained(path)
    return AutoTokenizer.from_pretrained(str(source or DEFAULT_TOKENIZER))


def special_token_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """The config fields that name a tokenizer's control tokens."""
    return {
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.cls_token_id,
        "eos_token_id": tokenizer.sep_token_id,
        "mask_token_id": tokenizer.mask_token_id,
    }


def with_text_bounds(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """Name [CLS] and [SEP] as a text's start and end. Otherwise transformers 5.17's `Trainer` clears the config's."""
    tokenizer.bos_token = tokenizer.bos_token or tokenizer.cls_token
    tokenizer.eos_token = tokenizer.eos_token or tokenizer.sep_token
    return tokenizer


def encode_for_dual_encoder(tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], length: int) -> BatchEncoding:
    """Tensors `(texts, length)`. SigLIP reads the last position, so it needs the padding that it was trained with."""
    whole = tokenizer(list(texts), split_special_tokens=True, verbose=False)
    if not (num_cut := sum(len(row) > length for row in whole["input_ids"])):
        return tokenizer.pad(whole, padding="max_length", max_length=length, return_tensors="pt")
    message = f"{num_cut} of {len(texts)} texts do not fit in the dual encoder's {length} tokens, and are truncated."
    warnings.warn(message, TruncationWarning, stacklevel=1)
    options = {"padding": "max_length", "truncation": True, "max_length": length, "return_tensors": "pt"}
    return tokenizer(list(texts), split_special_tokens=True, **options)


def word_tokenizer(texts: Iterable[str], piece_length: int | None = None) -> PreTrainedTokenizerBase:
    """A new uncased tokenizer with a token for each word of `texts`, or each piece of one. It needs no download."""
    splitter = BertTokenizer().backend_tokenizer
    normalised = (splitter.normalizer.normalize_str(text) for text in set(texts))
    words = {word for text in normalised for word, _ in splitter.pre_tokenizer.pre_tokenize_str(text)}
    pieces = (enumerate(textwrap.wrap(word, piece_length or len(word))) for word in words)
    vocabulary = {f"##{piece}" if place else piece for word in pieces for place, piece in word}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(vocabulary)]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
