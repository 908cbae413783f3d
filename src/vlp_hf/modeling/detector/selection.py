"""Which (proposal, class) pairs become detections: the original's three `NMS_FILTER` modes.

Each takes `scores` (proposals, classes) and `boxes` (proposals, classes, 4), both without the background, and returns
the proposal and the class of every detection.
"""

import torch
from torch import Tensor

from vlp_hf.modeling.detector.boxes import suppress
from vlp_hf.modeling.detector.configuration import VinVLDetectorConfig

_MAX_HALVINGS = 10
_BEST_CLASS_NMS_THRESHOLD = 0.3  # fixed in the original


def select_detections(config: VinVLDetectorConfig, scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (_every_class, _best_surviving_class, _class_agnostic)[config.nms_filter](config, scores, boxes)


def _every_class(config: VinVLDetectorConfig, scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Mode 0, the usual one: a proposal may be detected as several classes. Ordered by class."""
    for halvings in range(_MAX_HALVINGS + 1):
        candidates = scores > config.score_threshold / 2**halvings
        proposals, classes = _suppress_per_class(scores, boxes, candidates, config.nms_threshold, config.legacy_nms)
        if len(proposals) >= config.min_detections:
            break
    found = scores[proposals, classes]
    if len(found) <= config.max_detections:
        return proposals, classes
    kept = found >= found.topk(config.max_detections).values[-1]
    return proposals[kept], classes[kept]


def _best_surviving_class(config: VinVLDetectorConfig, scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Mode 1, which made the released features: a proposal takes the best class in which it survives NMS.

    The original runs NMS over every pair. A score cannot suppress a higher one, so it is enough to run it over those
    above a floor, and to lower the floor only while too few proposals are left.
    """
    floor = config.score_threshold
    while True:
        below = scores < floor
        pairs = _suppress_per_class(scores, boxes, ~below, _BEST_CLASS_NMS_THRESHOLD, config.legacy_nms)
        surviving = torch.zeros_like(scores).index_put_(pairs, scores[pairs])
        best, classes = surviving.max(1)
        proposals = best.nonzero()[:, 0]
        if len(proposals) >= config.min_detections or not below.any():
            return _keep_best(config, scores, proposals, classes[proposals])
        rest = scores[below]
        floor = rest.topk(min(len(rest), len(scores) + 3 * int((~below).sum()))).values[-1].item()


def _class_agnostic(config: VinVLDetectorConfig, scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Mode 2: a proposal takes its best class, and then all compete in one NMS."""
    best, classes = scores.max(1)
    boxes = boxes[torch.arange(len(boxes)), classes]
    proposals = ((best > config.score_threshold / 100) & (boxes[:, 2:] >= boxes[:, :2]).all(1)).nonzero()[:, 0]
    proposals = proposals[suppress(boxes[proposals], best[proposals], config.nms_threshold, config.legacy_nms)]
    return _keep_best(config, scores, proposals, classes[proposals])


def _suppress_per_class(
    scores: Tensor, boxes: Tensor, candidates: Tensor, threshold: float, legacy: bool
) -> tuple[Tensor, Tensor]:
    # Not `batched_nms`: it parts classes by shifting their boxes, and 1594 shifts cost a float its fractions.
    classes, proposals = candidates.T.nonzero(as_tuple=True)
    boxes, scores = boxes[proposals, classes], scores[proposals, classes]
    groups = torch.arange(len(classes), device=classes.device).split(classes.unique(return_counts=True)[1].tolist())
    kept = torch.cat([classes[:0], *(g[suppress(boxes[g], scores[g], threshold, legacy)] for g in groups if len(g))])
    return proposals[kept], classes[kept]


def _keep_best(
    config: VinVLDetectorConfig, scores: Tensor, proposals: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """Those that reach the threshold, best first, but no fewer than the minimum and no more than the maximum."""
    ranked, order = scores[proposals, classes].sort(descending=True, stable=True)
    count = min(max(int((ranked >= config.score_threshold).sum()), config.min_detections), config.max_detections)
    return proposals[order[:count]], classes[order[:count]]
