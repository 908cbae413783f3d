"""Losses, as pure functions. Each is a mean, computed in float32, and 0 when there is nothing to score."""

import torch
from torch import Tensor
from torch.nn import functional as F

IGNORE = -100


def classification_loss(
    logits: Tensor, labels: Tensor, smoothing: float = 0.0, weights: Tensor | None = None
) -> Tensor:
    """Cross-entropy of `logits` `(..., classes)` over the `labels` `(...)` that are not -100, each times its weight.

    The share `smoothing` of each target is spread evenly over the classes whose logit is finite.
    """
    logits, labels = logits.flatten(0, -2).float(), labels.flatten()
    losses = F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
    if smoothing:
        possible = logits.isfinite()
        spread = -logits.log_softmax(1).masked_fill(~possible, 0).sum(1) / possible.sum(1)
        losses = (1 - smoothing) * losses + smoothing * spread * (labels != IGNORE)
    if weights is not None:
        losses = losses * weights.flatten()
    return losses.sum() / (labels != IGNORE).sum().clamp(min=1)


def multi_label_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0, weights: Tensor | None = None) -> Tensor:
    """Binary cross-entropy for `labels` `(batch, labels)` of 0 and 1. `weights` `(labels,)` weigh the positives."""
    targets = labels.float() * (1 - smoothing) + smoothing / 2
    losses = F.binary_cross_entropy_with_logits(logits.float(), targets, pos_weight=weights, reduction="none")
    return losses.masked_fill(labels == IGNORE, 0).sum() / (labels != IGNORE).sum().clamp(min=1)


def regression_loss(values: Tensor, targets: Tensor, unit: float = 1.0) -> Tensor:
    """The mean squared error, measured in `unit`s."""
    return F.mse_loss(values.float() / unit, targets.float() / unit)


def answer_loss(
    logits: Tensor, labels: Tensor, kind: str = "sigmoid", smoothing: float = 0.0, choice_mask: Tensor | None = None
) -> Tensor:
    """VQA's loss on soft scores `(batch, answers)` or answer ids `(batch,)`, summed over answers.

    "sigmoid" is binary cross-entropy per answer. "softmax" is the KL divergence, which for one right answer is
    cross-entropy. The share `smoothing` of the targets is spread evenly over the answers, or over those that
    `choice_mask` `(batch, answers)` offers.
    """
    offered = torch.ones_like(logits, dtype=torch.bool) if choice_mask is None else choice_mask
    if labels.ndim == 1:
        scored = labels != IGNORE
        logits, offered, labels = logits[scored], offered[scored], F.one_hot(labels[scored], logits.shape[-1])
    if smoothing:
        labels = labels * (1 - smoothing) + smoothing * offered / offered.sum(1, keepdim=True)
    if kind == "sigmoid":
        total = F.binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="sum")
    else:
        total = F.kl_div(logits.float().log_softmax(-1), labels.float(), reduction="sum")
    return total / max(len(labels), 1)


def caption_loss(logits: Tensor, labels: Tensor, smoothing: float, drop_worst_ratio: float = 0.0) -> Tensor:
    """OSCAR's loss for `(tokens, vocabulary)`: KL from smoothed targets, leaving out the worst share of tokens."""
    targets = torch.full_like(logits, smoothing / (logits.shape[-1] - 1), dtype=torch.float32)
    targets.scatter_(1, labels[:, None], 1 - smoothing)
    losses = F.kl_div(logits.float().log_softmax(-1), targets, reduction="none").sum(1)
    kept = losses.sort().values[: max(int(len(losses) * (1 - drop_worst_ratio)), 1)]
    return kept.sum() / max(len(kept), 1)


def contrastive_loss(
    texts: Tensor,
    images: Tensor,
    all_texts: Tensor,
    all_images: Tensor,
    true_texts: Tensor,
    true_images: Tensor,
    temperature: float,
) -> Tensor:
    """InfoNCE both ways for the unit vectors of true pairs `(batch, embedding)`, against a batch that includes them.

    `true_texts` `(batch, all)` marks the texts that are true of each image, and `true_images` the images that each
    text is true of. Those are not negatives.
    """
    with torch.autocast(texts.device.type, enabled=False):
        own = (texts * images).sum(1, keepdim=True)
        negatives = torch.cat([texts @ all_images.T, images @ all_texts.T])
        negatives = negatives.masked_fill(torch.cat([true_images, true_texts]), -torch.inf)
        return -(torch.cat([own.repeat(2, 1), negatives], 1) / temperature).log_softmax(1)[:, 0].mean()


def word_patch_alignment_loss(
    words: Tensor, patches: Tensor, word_mask: Tensor, patch_mask: Tensor, matched: Tensor
) -> Tensor:
    """Pull the words and patches of `matched` `(batch,)` pairs together and push the others apart, as in ViLT."""
    distance, _ = optimal_transport(words, patches, word_mask, patch_mask)
    return torch.where(matched, distance, -distance).mean()


def optimal_transport(
    words: Tensor, patches: Tensor, word_mask: Tensor, patch_mask: Tensor, iterations: int = 50, beta: float = 0.5
) -> tuple[Tensor, Tensor]:
    """The cosine cost of moving `words` `(batch, text, hidden)` onto `patches` `(batch, visual, hidden)`, by IPOT.

    Returns the distance `(batch,)` and the plan `(batch, text, visual)`. No gradient flows through the plan.
    """
    with torch.autocast(words.device.type, enabled=False):
        cost = 1 - F.normalize(words.float(), dim=-1, eps=1e-5) @ F.normalize(patches.float(), dim=-1, eps=1e-5).mT
        with torch.no_grad():
            real = word_mask[:, :, None] & patch_mask[:, None]
            rows, columns = real.any(2, keepdim=True), real.any(1, keepdim=True)
            num_rows, num_columns = rows.sum(1, keepdim=True), columns.sum(2, keepdim=True)
            kernel, plan, row_scale = torch.exp(-cost / beta) * real, real.float(), rows / num_rows.clamp(min=1)
            for _ in range(iterations):
                plan = kernel * plan
                column_scale = torch.where(columns, 1 / (num_columns * (row_scale.mT @ plan)), 0)
                row_scale = torch.where(rows, 1 / (num_rows * (plan @ column_scale.mT)), 0)
                plan = row_scale * plan * column_scale
        return (cost * plan).sum((1, 2)), plan
