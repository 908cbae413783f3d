"""Raw rows to training batches, for any approach. Collators decide what is corrupted."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import torch
import xxhash
from PIL import Image
from torch import Tensor
from transformers import PreTrainedConfig

from vlp_hf.errors import InputError
from vlp_hf.processing import masking
from vlp_hf.processing.images import UnreadableImage
from vlp_hf.processing.negatives import NegativePool, Row
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.processing.spelling import Spellings
from vlp_hf.processing.targets import answers_in, as_plain, choices_in, label_in

Batch = dict[str, Tensor]

_TEXT_COLUMNS = ("text", "caption", "question", "statement")
_ANSWER_COLUMNS = ("answers", "answer")
_TEXT_POLLUTED, _TAGS_POLLUTED = 1, 2


def column_of(row: Row, *names: str) -> Any:
    for name in names:
        if row.get(name) is not None:
            return row[name]
    raise InputError(
        f"A row needs the column {' or '.join(names)}, but has {list(row)}. "
        "Under Trainer, set remove_unused_columns=False."
    )


def has_column(row: Row, *names: str) -> bool:
    return any(row.get(name) is not None for name in names)


def text_of(row: Row) -> str:
    return column_of(row, *_TEXT_COLUMNS)


@dataclass
class Collator:
    """Turns rows with an `image` and a `text` (or `caption`, `question`, `statement`) into a model's inputs.

    Args:
        processor: the model's processor.
        config: the model's config, which holds its answers and objectives.
        augment: applied to each distinct picture before it is resized, such as `RandAugment()`.
    """

    processor: FusionProcessor
    config: PreTrainedConfig
    _: KW_ONLY
    augment: Callable[[Image.Image], Image.Image] | None = None

    def __call__(self, rows: Sequence[Row]) -> Batch:
        batch = self.collate(rows)
        return {name: tensor for name, tensor in batch.items() if not name.endswith("word_ids")}

    def collate(self, rows: Sequence[Row]) -> Batch:
        return self.encode([column_of(row, "image") for row in rows], [text_of(row) for row in rows])

    def encode(self, images: Sequence[Any], texts: Sequence[str]) -> Batch:
        distinct, index = self.read_images(images)
        text = self.processor.encode_pairs(texts, distinct, index, max_length=self.max_length)
        return self.processor.encode_images(distinct, index) | text

    def read_images(self, images: Sequence[Any]) -> tuple[list[Any], Tensor]:
        distinct, index = self.processor.read_images(images)
        if self.augment is None:
            return distinct, index
        if not isinstance(distinct[0], Image.Image):
            raise InputError("Augmentation needs pixels, and this model reads regions that are extracted once.")
        return [self.augment(image) for image in distinct], index

    @property
    def max_length(self) -> int:
        return self.processor.max_length_for(self.config)


@dataclass(kw_only=True)
class MaskedLMCollator(Collator):
    """Hides a `mask_probability` share of the tokens, singly or as `whole_words`."""

    mask_probability: float = 0.15
    whole_words: bool = False

    def collate(self, rows: Sequence[Row]) -> Batch:
        return self.hide_words(super().collate(rows))

    def hide_words(self, batch: Batch) -> Batch:
        choose = masking.choose_words if self.whole_words else masking.choose_tokens
        chosen = [choose(word_ids, self.mask_probability) for word_ids in batch["word_ids"].tolist()]
        return batch | masking.hide_tokens(batch["input_ids"], chosen, self.processor.tokenizer)


@dataclass(kw_only=True)
class FalsePairCollator(Collator):
    """Draws on other images' rows: those of `pool`, usually the training set, or else of recent batches."""

    pool: Sequence[Row] | None = None

    @cached_property
    def negative_pool(self) -> NegativePool:
        return NegativePool(self.processor.image_processor.key, self.pool)

    def meet(self, rows: Sequence[Row]) -> list[tuple[Hashable, set[str]]]:
        """Each row's image key, and the texts that the batch knows to be true of that image."""
        for row in rows:
            column_of(row, "image")
        keys = self.negative_pool.meet(rows)
        truths: dict[Hashable, set[str]] = {key: set() for key in keys}
        for key, row in zip(keys, rows, strict=True):
            truths[key].add(text_of(row))
        return [(key, truths[key]) for key in keys]

    def contrastive_inputs(self, rows: Sequence[Row], images: Sequence[Any]) -> Batch:
        """Each row's caption alone, each image's tags alone, and a key for each row's image."""
        captions = self.processor.encode_text([text_of(row) for row in rows], max_length=self.max_length)
        keys = (repr(self.processor.image_processor.key(row["image"])) for row in rows)
        return self.processor.encode_tags(images, self.max_length) | {
            "caption_ids": captions["input_ids"],
            "caption_mask": captions["attention_mask"],
            "image_keys": torch.tensor([xxhash.xxh3_64_intdigest(key.encode()) >> 1 for key in keys]),
        }


@dataclass(kw_only=True)
class PreTrainingCollator(MaskedLMCollator, FalsePairCollator):
    """Makes the inputs of every objective that the config switches on.

    Half the pairs are made false with another image's text or, where there are any, its tags. In a row with an
    `answer` or `answers`, the answer stands where tags would.
    """

    patch_probability: float = 0.15

    def collate(self, rows: Sequence[Row]) -> Batch:
        config = self.config
        images, index = self.read_images([column_of(row, "image") for row in rows])
        true = [(text_of(row), self._tags(row, images[place])) for row, place in zip(rows, index, strict=True)]
        batch = self.processor.encode_images(images, index)
        if config.contrastive_weight:
            batch |= self.contrastive_inputs(rows, images)
        if config.patch_weight:
            pixels = batch["pixel_values"], batch["pixel_mask"]
            colours = masking.patch_colours(*pixels, config.patch_size, self.processor.image_processor)
            batch |= masking.hide_patches(colours, self.patch_probability)

        matches = bool(config.match_weight or config.alignment_weight)
        mixed, batch["match_labels"] = self._pollute(rows, true, 0.5 if matches else 0)
        batch |= self._encode(mixed if config.shared_pass else true)
        if matches and not config.shared_pass:
            batch |= {f"match_{name}": tensor for name, tensor in self._encode(mixed).items()}
        if not config.mlm_weight:
            return batch | {"labels": torch.full_like(batch["input_ids"], masking.IGNORE)}
        batch = self.hide_words(batch)
        if config.shared_pass and not config.mlm_on_mismatches:
            # They stay masked all the same, or masks would give the match away.
            batch["labels"][batch["match_labels"] != config.match_label] = masking.IGNORE
        return batch

    def _encode(self, pairs: Sequence[tuple[str, str]]) -> Batch:
        texts, tags = zip(*pairs, strict=True)
        encoded = self.processor.encode_text(texts, tags, max_length=self.max_length)
        return {name: tensor for name, tensor in encoded.items() if name != "tower_ids"}  # no objective reads them

    def _tags(self, row: Row, image: Any = None) -> str:
        if has_column(row, *_ANSWER_COLUMNS) and any(answers := answers_in(column_of(row, *_ANSWER_COLUMNS))):
            return Counter(answers).most_common(1)[0][0]
        return self.processor.tags(self.processor.read([row["image"]])[0] if image is None else image)

    def _tags_of_others(self, others: Iterable[Row]) -> Iterator[str]:
        for other in others:
            with suppress(UnreadableImage):  # it is reported when its own row comes up
                yield self._tags(other)

    def _pollute(
        self, rows: Sequence[Row], true: Sequence[tuple[str, str]], share: float
    ) -> tuple[list[tuple[str, str]], Tensor]:
        three_way = self.config.num_match_classes == 3
        pairs, labels = list(true), [self.config.match_label] * len(rows)
        known = self.meet(rows) if share else []
        for place in random.sample(range(len(rows)), masking.round_randomly(share * len(rows))):
            (text, tags), (key, truths) = true[place], known[place]
            others = self.negative_pool.other_than(key)
            if tags and (not three_way or random.random() < 0.5):
                kind, false = _TAGS_POLLUTED, ((text, new) for new in self._tags_of_others(others) if new != tags)
            else:
                kind, false = _TEXT_POLLUTED, ((new, tags) for new in map(text_of, others) if new not in truths)
            if pair := next(false, None):
                pairs[place], labels[place] = pair, kind if three_way else 0
        return pairs, torch.tensor(labels)


@dataclass(kw_only=True)
class QuestionAnsweringCollator(Collator):
    """Scores each of the config's answers by a row's `answers` (or single `answer`).

    Of ten answers, one that 1, 2, 3 or more people gave scores 0.3, 0.6, 0.9 or 1; shorter lists count in proportion.
    `answer_scores`, where a row has them, are used as they are. A batch without answers has no `labels`. A row with
    `choices` is answered from those alone.
    """

    def collate(self, rows: Sequence[Row]) -> Batch:
        batch = super().collate(rows)
        if any(has_column(row, "choices") for row in rows):
            batch["choice_mask"] = torch.stack([self._offered(row) for row in rows])
        if any(has_column(row, *_ANSWER_COLUMNS) for row in rows):
            batch["labels"] = torch.stack([self._targets(row) for row in rows])
        return batch

    @cached_property
    def _spellings(self) -> Spellings:
        if "LABEL_0" in self.config.id2label.values():
            raise InputError("The model's answers have no names. Give it an id2label.")
        return Spellings(self.config.id2label)

    def _targets(self, row: Row) -> Tensor:
        ids = list(map(self._spellings.find, answers_in(column_of(row, *_ANSWER_COLUMNS))))
        if given := as_plain(row.get("answer_scores")):
            scores = dict(zip(ids, given, strict=True))
        else:
            scores = {index: min(3 * count / len(ids), 1) for index, count in Counter(ids).items()}
        targets = torch.zeros(self.config.num_labels)
        for index, score in scores.items():
            if index is not None:
                targets[index] = score
        return targets

    def _offered(self, row: Row) -> Tensor:
        offered = torch.full((self.config.num_labels,), not has_column(row, "choices"))
        for choice in choices_in(row["choices"]) if has_column(row, "choices") else ():
            if (index := self._spellings.find(choice)) is None:
                raise InputError(f"The choice {choice!r} is not among the model's answers. Add it to id2label.")
            offered[index] = True
        return offered


@dataclass(kw_only=True)
class VisualReasoningCollator(Collator):
    """Takes rows with `images`, a `statement` and a `label`, which is 1 for true. Test rows may lack it."""

    def collate(self, rows: Sequence[Row]) -> Batch:
        batch = self.encode([list(column_of(row, "images")) for row in rows], [text_of(row) for row in rows])
        if not any(has_column(row, "label") for row in rows):
            return batch
        labels = [label_in(column_of(row, "label"), self.config.num_labels) for row in rows]
        return batch | {"labels": torch.tensor(labels)}


@dataclass(kw_only=True)
class RetrievalCollator(FalsePairCollator):
    """Gives each pair `config.num_negatives` false ones.

    For a head with one output, they are other images' captions, and candidates beside the true one. For a two-way
    head they are pairs of their own, half with another caption and half with another image. With the contrastive
    objective, the model finds them in the batch.
    """

    def collate(self, rows: Sequence[Row]) -> Batch:
        if self.config.contrastive_weight:
            distinct, index = self.read_images([column_of(row, "image") for row in rows])
            batch = self.processor.encode_pairs(list(map(text_of, rows)), distinct, index, max_length=self.max_length)
            batch |= self.processor.encode_images(distinct, index) | self.contrastive_inputs(rows, distinct)
            return batch | {"labels": torch.ones_like(index)}

        negatives = [self._negatives(*known) for known in self.meet(rows)]
        if self.config.num_rank_classes == 2:
            pairs = [(row["image"], text_of(row)) for row in rows]
            for (image, text), others in zip(list(pairs), negatives, strict=True):
                pairs += [random.choice([(image, text_of(other)), (other["image"], text)]) for other in others]
            images, texts = zip(*pairs, strict=True)
            return self.encode(images, texts) | {"labels": (torch.arange(len(pairs)) < len(rows)).long()}

        distinct, index = self.read_images([row["image"] for row in rows])
        texts = tuple(
            text_of(candidate) for row, others in zip(rows, negatives, strict=True) for candidate in (row, *others)
        )
        per_text = index.repeat_interleave(self.config.num_negatives + 1)
        encoded = self.processor.encode_pairs(texts, distinct, per_text, max_length=self.max_length)
        batch = {name: tensor.unflatten(0, (len(rows), -1)) for name, tensor in encoded.items()}
        return batch | self.processor.encode_images(distinct, index) | {"labels": torch.zeros_like(index)}

    def _negatives(self, key: Hashable, truths: set[str]) -> list[Row]:
        count = self.config.num_negatives
        others = (row for row in self.negative_pool.other_than(key, 64 * count) if text_of(row) not in truths)
        if not (found := list(islice(others, count))):
            raise InputError("Retrieval needs other images' captions. Give the collator the training set as pool=.")
        return list(islice(cycle(found), count))


@dataclass(kw_only=True)
class CaptioningCollator(Collator):
    """Hides a `mask_probability` share of each caption and its [SEP]: at least 1 token and at most `max_masked`."""

    mask_probability: float = 0.15
    max_masked: int = 3

    def collate(self, rows: Sequence[Row]) -> Batch:
        batch = super().collate(rows)
        lengths = (batch["attention_mask"] * (1 - batch["token_type_ids"])).sum(1).tolist()
        chosen = [
            random.sample(
                range(1, length), min(max(round(self.mask_probability * length), 1), self.max_masked, length - 1)
            )
            for length in lengths
        ]
        return batch | masking.hide_tokens(batch["input_ids"], chosen, self.processor.tokenizer)
