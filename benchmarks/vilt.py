"""ViLT-B/32 beside transformers' own, on the same random weights."""

import random
import tempfile
from functools import partial

import torch
import transformers
from timing import photos, report

import vlp_hf
from vlp_hf.processing.tokenizers import word_tokenizer

QUESTIONS = ["What is this?", "How many people are in the picture?", "Is the animal on the left eating something?"]


def both(peer_class):
    """transformers' model, and ours loaded from its files."""
    peer = peer_class(transformers.ViltConfig(num_labels=3129, layer_norm_eps=1e-6)).eval()
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        ours = vlp_hf.zoo.load_model(folder, tie_word_embeddings=True)
    return peer, ours


def main():
    files = photos(__doc__)
    torch.manual_seed(0)
    random.seed(0)
    texts = [QUESTIONS[place % 3] for place in range(16)]
    processor = vlp_hf.ViLTProcessor(vlp_hf.ViLTImageProcessor(), word_tokenizer(QUESTIONS))

    peer, ours = both(transformers.ViltForQuestionAnswering)
    with torch.no_grad():
        for count, rounds in ((1, 9), (16, 3)):
            inputs = processor(files[-count:], texts[:count])
            torch.testing.assert_close(ours(**inputs).logits, peer(**inputs).logits, atol=1e-4, rtol=0)
            report(f"VQA, batch {count}", partial(peer, **inputs), partial(ours, **inputs), rounds)

    peer, ours = both(transformers.ViltForMaskedLM)
    rows = [{"image": file, "text": text} for file, text in zip(files[-8:], texts, strict=False)]
    batch = vlp_hf.MaskedLMCollator(processor, ours.config)(rows)
    torch.testing.assert_close(ours.train()(**batch).loss, peer.train()(**batch).loss, atol=1e-4, rtol=0)
    report("MLM training step, batch 8", training_step(peer, batch), training_step(ours, batch), rounds=3)


def training_step(model, batch):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step():
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


if __name__ == "__main__":
    main()
