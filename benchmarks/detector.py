"""X152-C4 on one 600x800 image, with 300 proposals and attributes: ours against the original's plain procedure.

    python benchmarks/detector.py [--rounds 3] [--detections 36] [--image photo.jpg]

The weights are random. Both contenders use the same ones, and must return the same detections.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from PIL import Image
from timing import Work, report, report_memory
from torch import Tensor
from torchvision.ops import roi_align

from vlp_hf import VinVLDetectorConfig, VinVLDetectorImageProcessor, VinVLForObjectDetection
from vlp_hf.modeling.detector.boxes import suppress
from vlp_hf.modeling.detector.proposals import propose
from vlp_hf.processing.images import read_image


def random_detector(detections: int = 36) -> VinVLForObjectDetection:
    torch.manual_seed(0)
    return VinVLForObjectDetection(VinVLDetectorConfig(min_detections=detections, max_detections=detections)).eval()


def prepare(args: argparse.Namespace) -> tuple[VinVLForObjectDetection, Tensor]:
    model = random_detector(args.detections)
    blotches = read_image(torch.rand(3, 12, 16) if args.image is None else args.image)
    picture = blotches.resize((800, 600), Image.Resampling.BICUBIC)
    return model, VinVLDetectorImageProcessor()(picture)["pixel_values"].contiguous()


@torch.no_grad()
def ours(model: VinVLForObjectDetection, pixels: Tensor) -> dict[str, Tensor]:
    outputs = model(pixels)
    return {name: outputs[name][0] for name in ("classes", "boxes", "scores", "features", "attribute_logits")}


@torch.no_grad()
def plain(model: VinVLForObjectDetection, pixels: Tensor) -> dict[str, Tensor]:
    """Layer by layer, with all regions at once, one NMS a class, and res5 again for the attributes."""
    config, c4 = model.config, pixels
    for stage in model.model.backbone.stages:
        c4 = stage(c4)

    def describe(boxes: Tensor) -> Tensor:
        return model.model.region_head.res5(roi_align(c4, [boxes], 14, 1 / 16, sampling_ratio=0)).mean((2, 3))

    proposals = propose(config, model.rpn([c4]), 0, pixels.shape[-2:])
    features = describe(proposals)
    scores = model.classifier(features).softmax(1)
    model.box_regressor(features)  # the original computes the deltas even when it ignores them
    surviving = torch.zeros_like(scores)
    for label in range(1, config.num_labels):
        kept = suppress(proposals, scores[:, label], 0.3, config.legacy_nms)
        surviving[kept, label] = scores[kept, label]
    best, classes = surviving.max(1)
    count = min(max(int((best >= config.score_threshold).sum()), config.min_detections), config.max_detections)
    kept = best.argsort(descending=True)[:count]
    return {
        "classes": classes[kept],
        "boxes": proposals[kept],
        "scores": best[kept],
        "features": features[kept],
        "attribute_logits": model.attribute_head(describe(proposals[kept]), classes[kept]),
    }


def prepared(detect: Callable[..., object], args: argparse.Namespace) -> Work:
    return partial(detect, *prepare(args))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--detections", type=int, default=36, help="how many to keep; real images give 10 to 100")
    parser.add_argument("--image", help="a photo to use in place of random blotches")
    args = parser.parse_args()

    inputs = prepare(args)
    found = ours(*inputs)
    torch.testing.assert_close(found, plain(*inputs), atol=1e-2, rtol=1e-3)
    work = f"{torch.get_num_threads()} threads, the same {len(found['classes'])} detections"
    report(work, partial(plain, *inputs), {"ours": partial(ours, *inputs)}, args.rounds, warm_ups=0)
    report_memory(partial(prepared, plain, args), partial(prepared, ours, args))


if __name__ == "__main__":
    main()
