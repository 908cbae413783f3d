"""What a VQA head knows of its answers from their names: their words, and how well they fit each part of an image."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from vlp_hf.modeling.aligned import RunningMoments
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.losses import IGNORE
from vlp_hf.modeling.packing import take_rows
from vlp_hf.modeling.speedups.linear import Linear, ZeroLinear

_FIRST_GATE = 0.25  # how far a fit is trusted before training
_TAG_SCALE = 0.5


class Described(NamedTuple):
    """Answers, as their names describe them."""

    words: Tensor  # (answers, hidden), from the model's own word embeddings
    names: Tensor  # (answers, aligned): times a token's aligned features, one logit for each aligned network


class AnswerNames(nn.Module):
    """Terms for each answer's logit that all answers share the weights of, so that a rare one is learnt too.

    They are how common the answer is, how its words suit the question, and its fit to the image. The fit is the logit
    that an aligned network gives its name: for the whole image, for the best part, and for the part that the question
    points at. The question sets a gate on each.
    """

    counts: Tensor  # (answers,): how often each was right in training
    words: Tensor
    names: Tensor

    def __init__(self, config: FusionConfig, width: int) -> None:
        super().__init__()
        self.sizes = () if config.fusion == "text_only" else config.aligned_sizes
        self.register_buffer("counts", torch.zeros(config.num_labels))
        self.register_buffer("words", torch.zeros(config.num_labels, config.hidden_size))
        self.register_buffer("names", torch.zeros(config.num_labels, sum(self.sizes)))
        self.word_query = Linear(width, config.hidden_size)
        if self.sizes:
            points = config.fusion == "joint"
            self.moments = RunningMoments(sum(self.sizes))
            self.pointer = Linear(width, config.hidden_size) if points else None
            self.gates = ZeroLinear(width, len(self.sizes) * (3 if points else 2))

    def reset_buffers(self) -> None:
        for buffer in (self.counts, self.words, self.names):
            init.zeros_(buffer)

    @property
    def is_learning(self) -> bool:
        return self.training and self.word_query.weight.requires_grad

    @torch.no_grad()
    def remember(self, answers: Described) -> None:
        self.words.copy_(answers.words)
        self.names.copy_(answers.names)

    @torch.no_grad()
    def count(self, labels: Tensor) -> None:
        """Add soft scores `(batch, answers)` or answer ids `(batch,)` to the counts."""
        scores = labels if labels.ndim == 2 else F.one_hot(labels[labels != IGNORE], len(self.counts))
        self.counts += scores.clamp(min=0).sum(0)

    def tag(self, visual: VisualTokens) -> VisualTokens:
        """Add to each token the words of the answers that fit it, so that a question's words can find it."""
        if not self.sizes or visual.aligned is None:
            return visual
        tags = (self._fits(visual.aligned, self.names).softmax(-1).to(self.words.dtype) @ self.words).sum(2)
        untagged = visual.embeds.shape[1] - tags.shape[1]
        return replace(visual, embeds=visual.embeds + F.pad(tags * _TAG_SCALE, (0, 0, 0, untagged)))

    def forward(
        self,
        question: Tensor,
        visual: VisualTokens,
        image_index: Tensor,
        states: Tensor | None,
        unseen: Described | None = None,
    ) -> Tensor:
        """Logits `(batch, answers)`, from each question's vector and the encoder's `states` at its visual tokens.

        Those of any `unseen` answers follow the others.
        """
        words, names, counts = self.words, self.names, self.counts.float() + 0.5
        if unseen is not None:
            words, names = torch.cat([words, unseen.words.to(words)]), torch.cat([names, unseen.names.to(names)])
        prior = (F.pad(counts, (0, len(words) - len(counts)), value=0.5) / counts.sum()).log()
        logits = prior + self.word_query(question) @ words.T * words.shape[1] ** -0.5
        if not self.sizes or visual.aligned is None:
            return logits

        aligned = visual.aligned
        mask = visual.mask[:, : aligned.shape[1]].to(aligned.device)
        if self.is_learning:
            self.moments.update(aligned, mask, visual.num_global)
        fits = take_rows(self._fits(self.moments.centre(aligned, visual.num_global), names), image_index)
        real = take_rows(mask, image_index)
        readings = [_of_whole(fits, real, visual.num_global), _of_best(fits, real)]
        if self.pointer is not None and states is not None:
            attention = states[:, : real.shape[1]] @ self.pointer(question)[:, :, None] * states.shape[2] ** -0.5
            readings.append(_of_pointed(fits, real, attention[..., 0]))
        gates = _FIRST_GATE + self.gates(question).float()
        return logits + (gates[:, :, None] * torch.cat(readings, 1)).sum(1)

    def _fits(self, aligned: Tensor, names: Tensor) -> Tensor:
        """`(images, visual, networks, answers)`"""
        features = aligned.to(self.names.dtype).split(self.sizes, -1)
        pairs = zip(features, names.split(self.sizes, -1), strict=True)
        return torch.stack([part @ name.T for part, name in pairs], 2).float()


def _of_whole(fits: Tensor, real: Tensor, num_global: int) -> Tensor:
    """The first token's fits if it stands for the whole image, or else the mean of all."""
    if num_global:
        return fits[:, 0]
    return (fits * real[:, :, None, None]).sum(1) / real.sum(1).clamp(min=1)[:, None, None]


def _of_best(fits: Tensor, real: Tensor) -> Tensor:
    best = fits.masked_fill(~real[:, :, None, None], -1e4).amax(1)
    return best * real.any(1)[:, None, None]


def _of_pointed(fits: Tensor, real: Tensor, attention: Tensor) -> Tensor:
    """The fits as a mixture over tokens, which teaches the pointer to go where the right answer fits."""
    weights = attention.float().masked_fill(~real, -1e4).log_softmax(1)
    return (fits + weights[:, :, None, None]).logsumexp(1) * real.any(1)[:, None, None]
