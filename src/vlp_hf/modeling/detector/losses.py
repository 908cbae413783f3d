"""What each anchor and proposal should predict, and the five losses of Faster R-CNN with attributes."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, Matcher

from vlp_hf.modeling.detector import boxes as box_ops
from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig

_ANCHOR_MATCHER = Matcher(0.7, 0.3, allow_low_quality_matches=True)
_PROPOSAL_MATCHER = Matcher(0.5, 0.5)


class Objects(TypedDict):
    """The ground truth of one image."""

    boxes: Tensor  # (objects, 4): x1, y1, x2, y2 in the pixels of `pixel_values`
    class_labels: Tensor  # (objects,), from 1
    attribute_labels: NotRequired[Tensor]  # (objects, slots), padded with 0


class RegionTargets(NamedTuple):
    """The sampled regions of one image. The positive ones come first, and only they have deltas and attributes."""

    boxes: Tensor
    classes: Tensor
    deltas: Tensor
    attributes: Tensor


def _match(matcher: Matcher, truth: Tensor, boxes: Tensor) -> Tensor:
    """For each box its object's index, or -1 for background, or -2 to ignore it."""
    overlaps = box_ops.overlaps(truth, boxes)
    touched = overlaps.any(1).nonzero()[:, 0]  # an object that touches nothing would tie with every box for its best
    if not len(touched):
        return touched.new_full((len(boxes),), Matcher.BELOW_LOW_THRESHOLD)
    matches = matcher(overlaps[touched])
    return torch.where(matches < 0, matches, touched[matches.clamp(min=0)])


def _sample(matches: Tensor, count: int, positive_fraction: float) -> tuple[Tensor, Tensor]:
    """The indices of random positives and negatives."""
    (positive,), (negative,) = BalancedPositiveNegativeSampler(count, positive_fraction)([matches + 1])
    return positive.nonzero()[:, 0], negative.nonzero()[:, 0]


def anchor_losses(
    config: VinVLDetectorConfig,
    anchors: Tensor,
    logits: Tensor,
    deltas: Tensor,
    labels: Sequence[Objects],
    image_sizes: Sequence[Sequence[int]],
) -> dict[str, Tensor]:
    """The proposal network's losses, from `anchors` (anchors, 4), `logits` (batch, anchors) and their `deltas`."""
    objectness, regression, count = logits.new_zeros(()), logits.new_zeros(()), 0
    for image, (objects, (height, width)) in enumerate(zip(labels, image_sizes, strict=True)):
        inside = (anchors[:, :2] >= 0).all(1) & (anchors[:, 2] < width) & (anchors[:, 3] < height)
        matches = _match(_ANCHOR_MATCHER, objects["boxes"], anchors).masked_fill(~inside, Matcher.BETWEEN_THRESHOLDS)
        positive, negative = _sample(matches, config.train_anchors_per_image, 0.5)
        sampled = torch.cat([positive, negative])
        is_object = (matches[sampled] >= 0).float()
        targets = box_ops.encode(objects["boxes"][matches[positive]], anchors[positive])
        objectness += functional.binary_cross_entropy_with_logits(logits[image, sampled], is_object, reduction="sum")
        regression += functional.smooth_l1_loss(deltas[image, positive], targets, beta=1 / 9, reduction="sum")
        count += len(sampled)
    return {"loss_objectness": objectness / max(count, 1), "loss_rpn_box_reg": regression / max(count, 1)}


def sample_regions(config: VinVLDetectorConfig, proposals: Tensor, objects: Objects) -> RegionTargets:
    """Draw the regions of one image to train on, from its proposals and its true boxes."""
    boxes = torch.cat([proposals, objects["boxes"]])
    matches = _match(_PROPOSAL_MATCHER, objects["boxes"], boxes)
    positive, negative = _sample(matches, config.train_regions_per_image, config.train_positive_fraction)
    matched, classes = matches[positive], objects["class_labels"]
    attributes = objects.get("attribute_labels", classes.new_zeros(len(classes), 0))[matched]
    present = classes.new_zeros(len(matched), max(len(config.id2attribute), 1), dtype=torch.bool)
    if config.id2attribute:
        present.scatter_(1, attributes, attributes > 0)
    return RegionTargets(
        boxes=boxes[torch.cat([positive, negative])],
        classes=torch.cat([classes[matched], torch.zeros_like(negative)]),
        deltas=box_ops.encode(objects["boxes"][matched], boxes[positive], config.box_weights),
        attributes=present,
    )


def region_losses(logits: Tensor, deltas: Tensor, classes: Tensor, target_deltas: Tensor) -> dict[str, Tensor]:
    """The box head's losses. `deltas` (positives, 4 * classes) and `target_deltas` cover the positive regions only."""
    own_deltas = deltas.unflatten(1, (-1, 4))[torch.arange(len(deltas)), classes[classes > 0]]
    return {
        "loss_classifier": functional.cross_entropy(logits.float(), classes),
        "loss_box_reg": functional.smooth_l1_loss(own_deltas.float(), target_deltas, reduction="sum") / len(classes),
    }


def attribute_loss(logits: Tensor, present: Tensor) -> Tensor:
    """Cross-entropy against equal shares of each region's attributes. A region without any counts as zero."""
    shares = present / present.sum(1, keepdim=True).clamp(min=1)
    return functional.cross_entropy(logits.float(), shares, reduction="sum") / max(len(logits), 1)
