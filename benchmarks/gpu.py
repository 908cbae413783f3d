"""ViLT-B/32 on a CUDA device beside transformers' own, both in bfloat16. It needs no network and no photos."""

import sys
import tempfile
from functools import partial

import torch
import transformers
import vilt_pair
from timing import report

import vlp_hf
from vlp_hf.pipelines.base import FusionPipeline

SHAPES = [(480, 640), (640, 427), (427, 640), (500, 375), (612, 612), (360, 640)]  # common in COCO


def rows_of(count):
    texts = (vilt_pair.QUESTIONS * count)[:count]
    return [{"image": torch.rand(3, *SHAPES[place % len(SHAPES)]), "text": text} for place, text in enumerate(texts)]


@torch.no_grad()
def time_inference(folder, device, counts):
    peer_class = transformers.ViltForQuestionAnswering
    peer = vilt_pair.load_peer(peer_class, vilt_pair.save(peer_class, folder))[0].to(device, torch.bfloat16)
    ours, processor = vilt_pair.load_ours(folder)
    models = {"ours": ours.to(device, torch.bfloat16)}
    if ours.device.type == "cuda":
        models["cuda-graphs"] = vlp_hf.optimized(ours, "cuda-graphs")
    for count, rounds in counts:
        inputs = processor(*zip(*(row.values() for row in rows_of(count)), strict=True))
        on_host = {name: inputs[name] for name in FusionPipeline.host_inputs if name in inputs}
        inputs = dict(inputs.to(device, torch.bfloat16))
        runs = {name: partial(model, **inputs | on_host) for name, model in models.items()}
        for run in runs.values():
            torch.testing.assert_close(run().logits, peer(**inputs).logits, atol=0.15, rtol=0)
        report(f"Batch {count}", partial(peer, **inputs), runs, rounds, warm_ups=min(rounds, 3))


def time_training(folder, device, count, rounds):
    peer = vilt_pair.load_peer(transformers.ViltForMaskedLM, vilt_pair.save(transformers.ViltForMaskedLM, folder))[0]
    ours, processor = vilt_pair.load_ours(folder)
    batch = vlp_hf.MaskedLMCollator(processor, ours.config)(rows_of(count))
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    steps = [vilt_pair.training_step(model.to(device), batch, torch.bfloat16) for model in (peer, ours)]
    report(f"MLM training step, batch {count}", steps[0], {"ours": steps[1]}, rounds, warm_ups=min(rounds, 3))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        time_inference(first, "cuda", [(1, 50), (256, 10)])
        time_training(second, "cuda", 64, 10)
