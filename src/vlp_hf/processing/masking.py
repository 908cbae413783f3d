"""Choosing tokens and patches to hide. Draws come from `random`, which our Trainer seeds for each batch."""

import random
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BaseImageProcessor, PreTrainedTokenizerBase

IGNORE = -100


def round_randomly(value: float) -> int:
    """Round so that the mean is `value`."""
    return int(value + random.random())


def choose_tokens(word_ids: Sequence[int], probability: float) -> list[int]:
    """The places of tokens, each chosen on its own. Control tokens and padding, with word id -1, never are."""
    return [place for place, word in enumerate(word_ids) if word >= 0 and random.random() < probability]


def choose_words(word_ids: Sequence[int], probability: float) -> list[int]:
    """The places of whole words that cover at most a `probability` share of the tokens, on average."""
    words = defaultdict(list)
    for place, word in enumerate(word_ids):
        if word >= 0:
            words[word].append(place)
    budget = round_randomly(probability * sum(map(len, words.values())))
    chosen: list[int] = []
    for places in random.sample(list(words.values()), len(words)):
        if len(chosen) + len(places) <= budget:
            chosen += places
    return chosen


def hide_tokens(
    input_ids: Tensor, chosen: Sequence[Sequence[int]], tokenizer: PreTrainedTokenizerBase
) -> dict[str, Tensor]:
    """Corrupt each row's `chosen` places: 80% become [MASK], 10% a random token, and 10% stay."""
    ids = input_ids.tolist()
    labels = [[IGNORE] * len(row) for row in ids]
    vocab_size, mask_id = len(tokenizer), tokenizer.mask_token_id
    for row, targets, places in zip(ids, labels, chosen, strict=True):
        for place in places:
            targets[place] = row[place]
            if (draw := random.random()) < 0.9:
                row[place] = mask_id if draw < 0.8 else random.randrange(vocab_size)
    return {"input_ids": torch.tensor(ids), "labels": torch.tensor(labels)}


def patch_colours(
    pixel_values: Tensor, pixel_mask: Tensor, patch_size: int, image_processor: BaseImageProcessor
) -> Tensor:
    """Each patch's mean colour `(images, patches, 3)` in 0..255, in raster order, with -100 as padding."""
    mean, std = torch.tensor(image_processor.image_mean), torch.tensor(image_processor.image_std)
    colours = torch.nn.functional.avg_pool2d(pixel_values, patch_size).permute(0, 2, 3, 1) * std + mean
    real = torch.nn.functional.avg_pool2d(pixel_mask[:, None].float(), patch_size)[:, 0] == 1
    levels = (255 * colours[real]).long().clamp(0, 255)
    return pad_sequence(list(levels.split(real.sum((1, 2)).tolist())), batch_first=True, padding_value=IGNORE)


def hide_patches(colours: Tensor, probability: float) -> dict[str, Tensor]:
    """Choose patches to score, and the 80% of them that the mask token replaces."""
    draws = torch.rand(colours.shape[:2], generator=torch.Generator().manual_seed(random.getrandbits(63)))
    draws[colours[..., 0] == IGNORE] = 1
    return {
        "patch_targets": colours.masked_fill((draws >= probability)[..., None], IGNORE),
        "replaced_patches": draws < 0.8 * probability,
    }
