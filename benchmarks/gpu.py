"""ViLT-B/32 on a CUDA device beside transformers' own, both in half precision. It needs no network."""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
import vilt
import vilt_pair
import vilt_training
from PIL import Image
from timing import compare, report

import vlp_hf
from vlp_hf.modeling.operations import count_operations
from vlp_hf.pipelines.base import FusionPipeline
from vlp_hf.processing.images import image_files, read_image

SIZES = [(640, 480), (427, 640), (640, 427), (375, 500), (612, 612), (640, 360)]  # common in COCO
HAS_BF16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
HALF = torch.bfloat16 if HAS_BF16 else torch.float16  # a T4 would only emulate bfloat16


def blotches(folder):
    """JPEG files that stand in for photos."""
    files = [Path(folder, f"{width}x{height}.jpg") for width, height in SIZES]
    for file, size in zip(files, SIZES, strict=True):
        read_image(torch.rand(3, 48, 48)).resize(size, Image.Resampling.BICUBIC).save(file)
    return files


def report_peaks(runs):
    """What each contender allocates, above what was there before it."""
    peaks = {}
    for name, run in runs.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        peaks[name] = (torch.cuda.max_memory_allocated() - before) / 2**20
    print("  working memory:", ", ".join(f"{name} {peak:.0f} MB" for name, peak in peaks.items()))


@torch.no_grad()
def time_model(folder, files):
    peer = vilt_pair.load_peer(vilt.PEER, folder)[0].to("cuda", HALF)
    ours, processor = vilt_pair.load_ours(folder)
    models = {"ours": ours.to("cuda", HALF), "cuda-graphs": vlp_hf.optimized(ours, "cuda-graphs")}
    for count, rounds in ((1, 100), (8, 30), (256, 10)):
        inputs = processor(*vilt_pair.pairs(files, count))
        on_host = {name: inputs[name] for name in FusionPipeline.host_inputs if name in inputs}
        inputs = dict(inputs.to("cuda", HALF))
        runs = {name: partial(model, **inputs | on_host) for name, model in models.items()}
        runs["ours, the masks on the GPU"] = partial(ours, **inputs)
        for run in runs.values():
            torch.testing.assert_close(run().logits, peer(**inputs).logits, atol=0.15, rtol=0)
        seconds = report(f"Model, batch {count}", partial(peer, **inputs), runs, rounds, warm_ups=3)
    report_peaks({"peer": partial(peer, **inputs), "ours": runs["ours"]})
    square = torch.randn(8192, 8192, device="cuda", dtype=HALF)
    rate = count_operations(runs["ours"]) / seconds["ours"]
    limit = 2 * 8192**3 / compare({"product": lambda: square @ square}, 10)["product"]
    print(f"  {rate / 1e12:.0f} TFLOP/s, {rate / limit:.0%} of the device's {limit / 1e12:.0f}")


def time_pipeline(folder, files):
    for count, rounds in ((1, 30), (32, 5), (256, 3)):
        job = folder, *vilt_pair.pairs(files, count)
        ours = partial(vilt.our_answers, *job, device="cuda", dtype=HALF)
        runs = {"ours": ours(), "cuda-graphs": ours(optimize="cuda-graphs")}
        report(f"JPEG to answer, {count} photos", vilt.peer_answers(*job, "cuda", HALF), runs, rounds)


def time_step(folder, files):
    peer, (ours, processor) = vilt_pair.load_peer(vilt_training.PEER, folder)[0], vilt_pair.load_ours(folder)
    for count in (8, 64):
        random.seed(0)
        batch = vlp_hf.MaskedLMCollator(processor, ours.config)(vilt_training.rows_of(files, count))
        batch = {name: tensor.cuda() for name, tensor in batch.items()}
        steps = [vilt_pair.training_step(model.cuda(), batch, HALF) for model in (peer, ours)]
        report(f"MLM training step, batch {count}", steps[0], {"ours": steps[1]}, rounds=10, warm_ups=3)
        report_peaks({"peer": steps[0], "ours": steps[1]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of photos of mixed shapes")
    photos = parser.parse_args().photos
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    transformers.logging.disable_progress_bar()
    print(f"{torch.cuda.get_device_name()}, {HALF}, torch {torch.__version__}, transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        files = vilt_pair.copies(image_files(photos) if photos else blotches(scratch), scratch, 256)
        answering = vilt_pair.save(vilt.PEER, Path(scratch, "answering"))
        time_model(answering, files)
        time_pipeline(answering, files)
        filling = vilt_pair.save(vilt_training.PEER, Path(scratch, "filling"))
        time_step(filling, files)
        vilt_training.time_trainer(filling, files, batch_size=64, steps=4, bf16=HAS_BF16, fp16=not HAS_BF16)
