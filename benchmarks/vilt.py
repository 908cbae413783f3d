"""ViLT-B/32 beside transformers' own, as a model, as a pipeline and on the command line."""

import subprocess
import sys
import tempfile
from functools import partial

import torch
import transformers
import vilt_pair
from timing import compare, photos, report, report_memory, report_model

import vlp_hf

PEER = transformers.ViltForQuestionAnswering
PEER_SCRIPT = """
import sys, torch, transformers, PIL.Image
_, folder, photo, question = sys.argv
model = transformers.ViltForQuestionAnswering.from_pretrained(folder)
inputs = transformers.ViltProcessor.from_pretrained(folder)(PIL.Image.open(photo), question, return_tensors="pt")
with torch.inference_mode():
    print(model.config.id2label[model(**inputs).logits.argmax().item()])
"""


@torch.no_grad()
def time_model(folder, files):
    (peer, _), (ours, processor) = vilt_pair.load_peer(PEER, folder), vilt_pair.load_ours(folder)
    for count, rounds in ((1, 9), (16, 3)):
        inputs = processor(*vilt_pair.pairs(files, count))
        torch.testing.assert_close(ours(**inputs).logits, peer(**inputs).logits, atol=1e-4, rtol=0)
        report_model(f"Model, batch {count}", partial(peer, **inputs), partial(ours, **inputs), rounds)


def peer_answers(folder, files, texts, device="cpu", dtype=torch.float32):
    """transformers 5 has no pipeline for this task."""
    model, processor = vilt_pair.load_peer(PEER, folder, dtype=dtype)
    model.to(device)

    @torch.inference_mode()
    def answer():
        inputs = vilt_pair.peer_inputs(processor, files, texts).to(device, dtype)
        return model(**inputs).logits.sigmoid().topk(5).values.cpu()

    return answer


def our_answers(folder, files, texts, device="cpu", **options):
    return partial(vlp_hf.pipeline("vqa", folder, device=device, batch_size=len(files), **options), files, texts)


def time_pipeline(folder, files):
    files = vilt_pair.copies(files, folder, 32)
    for count, rounds in ((1, 9), (8, 3), (32, 2)):
        job = folder, *vilt_pair.pairs(files, count)
        peer, ours = peer_answers(*job), {"ours": our_answers(*job)}
        scores = torch.tensor([[answer["score"] for answer in answers] for answers in ours["ours"]()])
        torch.testing.assert_close(scores, peer(), atol=2e-3, rtol=0)  # its resizing rounds otherwise than Pillow's
        ours |= {names: our_answers(*job, optimize=names) for names in ("int8", "int8,merge")}
        ours |= {
            "bfloat16": our_answers(*job, dtype="bfloat16"),
            "the peer in bfloat16": peer_answers(*job, dtype=torch.bfloat16),
        }
        report(f"JPEG to answer, batch {count}", peer, ours, rounds)
    report_memory(partial(peer_answers, *job), partial(our_answers, *job))


def time_command(folder, files):
    def command(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    job = folder, files[-1], "What is this?"
    ours = command("-m", "vlp_hf_cli", "predict", *job[:2], "-q", job[2])
    report("A new process that answers one question", command("-c", PEER_SCRIPT, *job), {"ours": ours}, 2)
    print(f"vlp-hf --help: {compare({'help': command('-m', 'vlp_hf_cli', '--help')})['help'] * 1000:.0f} ms")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    files = photos(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        vilt_pair.save(PEER, folder)
        for benchmark in (time_model, time_pipeline, time_command):
            benchmark(folder, files)
