"""ViLT-B/32 twice, on the same random weights: transformers' own, and ours loaded from its files."""

import shutil
from pathlib import Path

import torch
import transformers
from PIL import Image

import vlp_hf
from vlp_hf.processing.tokenizers import word_tokenizer

QUESTIONS = ["What is this?", "How many people are in the picture?", "Is the animal on the left eating something?"]


def save(peer_class, folder):
    torch.manual_seed(0)
    peer_class(transformers.ViltConfig(num_labels=3129, layer_norm_eps=1e-6)).save_pretrained(folder)
    transformers.ViltProcessor(transformers.ViltImageProcessor(), word_tokenizer(QUESTIONS)).save_pretrained(folder)
    return folder


def load_peer(peer_class, folder, **options):
    return peer_class.from_pretrained(folder, **options), transformers.ViltProcessor.from_pretrained(folder)


def load_ours(folder, **options):
    return vlp_hf.load(folder, tie_word_embeddings=True, **options)


def copies(files, folder, count):
    """So many files, each under a name of its own, as a photo that recurs would be decoded once."""
    return [shutil.copy(file, Path(folder, f"{place}.jpg")) for place, file in enumerate((files * count)[-count:])]


def pairs(files, count):
    """So many photos, from the last backwards, each with a question."""
    return [str(files[-1 - place % len(files)]) for place in range(count)], (QUESTIONS * count)[:count]


def peer_inputs(processor, files, texts):
    return processor([Image.open(file).convert("RGB") for file in files], [*texts], padding=True, return_tensors="pt")


def training_step(model, batch, dtype=None):
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5, fused=True)

    def step():
        with torch.autocast(model.device.type, dtype, enabled=dtype is not None):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
