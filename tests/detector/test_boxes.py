"""Box arithmetic, pooling and selection against plain statements of what they mean."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import roi_align

from vlp_hf.modeling.detector import VinVLDetectorConfig, boxes
from vlp_hf.modeling.detector.pooling import pool_regions
from vlp_hf.modeling.detector.selection import select_detections

seeds = st.integers(0, 2**31)


def random_boxes(count, reach, size):
    corners = torch.rand(count, 2) * reach
    return torch.cat([corners, corners + torch.rand(count, 2) * size], 1)


def test_a_box_includes_its_last_pixel():
    first, second = torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([[5.0, 0, 14, 9]])
    assert boxes.area(first).item() == 100
    assert boxes.overlaps(first, second).item() == pytest.approx(50 / 150)
    assert boxes.clip(torch.tensor([[-3.0, -3, 50, 50]]), (20, 30)).tolist() == [[0, 0, 29, 19]]


def test_legacy_nms_counts_the_last_pixel_and_keeps_the_input_order():
    three, scores = torch.tensor([[50.0, 50, 60, 60], [0, 0, 2, 2], [1, 0, 3, 2]]), torch.tensor([0.1, 0.9, 0.5])
    assert boxes.suppress(three, scores, 0.4, legacy=False).tolist() == [1, 2, 0]  # 2 / 6
    assert boxes.suppress(three, scores, 0.4, legacy=True).tolist() == [0, 1]  # 6 / 12


@given(seeds)
def test_decoding_undoes_encoding(seed):
    torch.manual_seed(seed)
    targets, references, weights = random_boxes(9, 300, 50), random_boxes(9, 300, 50), (10, 10, 5, 5)
    decoded = boxes.decode(boxes.encode(targets, references, weights), references, weights)
    assert_close(decoded[:, 0], targets, atol=1e-3, rtol=0)


@given(seeds, st.integers(0, 12), st.sampled_from([1, 7, 14]), st.sampled_from([0, 2]), st.sampled_from([1, 2]))
def test_pooling_equals_roi_align_and_so_does_its_gradient(seed, count, resolution, sampling_ratio, step):
    torch.manual_seed(seed)
    feature_map = torch.randn(2, 3, 11, 17, requires_grad=True)
    regions = torch.cat([torch.randint(2, (count, 1)), random_boxes(count, 24, 20) - 4], 1)  # some leave the map
    ours = pool_regions(feature_map, regions, resolution, sampling_ratio, step)
    theirs = roi_align(feature_map, regions, resolution, sampling_ratio=sampling_ratio)[:, :, ::step, ::step]
    assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(pooled.square().sum(), feature_map) for pooled in (ours, theirs))
    assert_close(*gradients, atol=1e-3, rtol=1e-4)


@given(seeds, st.sampled_from([0.0, 0.2, 0.9]), st.integers(0, 40), st.booleans(), st.booleans())
def test_mode_1_equals_nms_over_every_pair(seed, threshold, minimum, legacy, regress):
    torch.manual_seed(seed)
    scores = (torch.randn(30, 6) * 2).softmax(1)
    corners = random_boxes(30, 30, 60)[:, None] + regress * torch.rand(30, 6, 1) * 9 + torch.zeros(30, 6, 4)
    surviving = torch.zeros_like(scores)
    for label in range(6):
        kept = boxes.suppress(corners[:, label], scores[:, label], 0.3, legacy)
        surviving[kept, label] = scores[kept, label]
    best, classes = surviving.max(1)
    count = min(max(int((best >= threshold).sum()), minimum), 20, int((best > 0).sum()))
    expected = best.argsort(descending=True)[:count]

    settings = {"score_threshold": threshold, "min_detections": minimum, "max_detections": 20, "legacy_nms": legacy}
    found = select_detections(VinVLDetectorConfig(num_labels=7, id2attribute={}, **settings), scores, corners)
    assert [each.tolist() for each in found] == [expected.tolist(), classes[expected].tolist()]
