"""X152-C4 on one 600x800 image, with 300 proposals and attributes: ours against the original's plain procedure.

    python benchmarks/detector.py [--rounds 3] [--detections 36] [--image photo.jpg]

The weights are random. Both contenders use the same ones, and must return the same detections.
"""

import argparse
import multiprocessing
import re
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from timing import compare
from torch import Tensor
from torchvision.ops import roi_align

from vlp_hf.detection import VinVLDetectorConfig, VinVLDetectorImageProcessor, VinVLForObjectDetection
from vlp_hf.modeling.detector.boxes import suppress
from vlp_hf.modeling.detector.proposals import propose
from vlp_hf.processing.images import read_image


def prepare(args: argparse.Namespace) -> tuple[VinVLForObjectDetection, Tensor]:
    torch.manual_seed(0)
    config = VinVLDetectorConfig(min_detections=args.detections, max_detections=args.detections)
    model = VinVLForObjectDetection(config).eval()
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


CONTENDERS = {"plain": plain, "ours": ours}


def memory(name: str, args: argparse.Namespace) -> tuple[float, float]:
    """The process's peak in MB with the model loaded, and after one image. Reads Linux's own count."""

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    inputs = prepare(args)
    loaded = peak()
    CONTENDERS[name](*inputs)
    return loaded, peak()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--detections", type=int, default=36, help="how many to keep; real images give 10 to 100")
    parser.add_argument("--image", help="a photo to use in place of random blotches")
    args = parser.parse_args()

    inputs = prepare(args)
    found = ours(*inputs)
    torch.testing.assert_close(found, plain(*inputs), atol=1e-2, rtol=1e-3)
    print(f"{torch.get_num_threads()} threads, the same {len(found['classes'])} detections")

    seconds = compare({name: partial(detect, *inputs) for name, detect in CONTENDERS.items()}, args.rounds)
    print(
        f"time: plain {seconds['plain']:.2f} s, ours {seconds['ours']:.2f} s, {seconds['plain'] / seconds['ours']:.2f}x"
    )

    if Path("/proc/self/status").exists():
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:  # a fresh process for each
            (plain_loaded, plain_peak), (loaded, peak) = (pool.apply(memory, (name, args)) for name in CONTENDERS)
        print(f"peak memory of the process: plain {plain_peak:.0f} MB, ours {peak:.0f} MB, {peak / plain_peak:.2f}x")
        print(f"above the loaded model: plain {plain_peak - plain_loaded:.0f} MB, ours {peak - loaded:.0f} MB")


if __name__ == "__main__":
    main()
