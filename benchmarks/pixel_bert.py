"""Pixel-BERT with ResNet-50 at 800 pixels, beside a plain composition of timm and `BertModel` on the same weights."""

import copy
from functools import partial

import plain
import torch
from timing import photos, report, report_model

import vlp_hf
from vlp_hf.processing.tokenizers import word_tokenizer

QUESTIONS = [
    "What is this?",
    "How many people are there?",
    "Is it raining?",
    "What color is the bus?",
    "Who is eating?",
]


@torch.no_grad()
def main():
    photo = photos(__doc__)[-1]
    torch.manual_seed(0)
    (bert, bert_folder), (cnn, cnn_folder) = plain.random_bert(), plain.random_cnn("resnet50")
    ours = vlp_hf.PixelBertForQuestionAnswering.from_encoder(
        bert_folder.name, backbone=cnn_folder.name, num_labels=3129
    )
    processor = vlp_hf.PixelBertProcessor.from_config(ours.config, word_tokenizer(QUESTIONS))

    def peer(inputs):
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        pixels = inputs["pixel_values"].repeat(len(ids), 1, 1, 1)
        return ours.answer_head(plain.pixel_bert(bert.bert, cnn, ours.model.visual_embedder, pixels, ids, mask)[1])

    ours.pair_with(processor).mark_untrained(frozenset())  # a pipeline refuses a random head
    pipes = {
        "ours": vlp_hf.pipeline(model=ours, device="cpu"),
        "int8": vlp_hf.pipeline(model=ours, device="cpu", optimize="int8"),
        "int8, the CNN in bfloat16": vlp_hf.pipeline(
            model=copy.deepcopy(ours), processor=processor, device="cpu", optimize="int8", dtype="bfloat16"
        ),
    }
    for count, rounds in ((1, 5), (5, 2)):
        questions = QUESTIONS[:count]
        inputs = processor(photo, questions)
        torch.testing.assert_close(ours(**inputs).logits, peer(inputs), atol=1e-4, rtol=0)
        work = f"{count} question(s), one photo at " + "x".join(map(str, inputs["pixel_values"].shape[2:]))
        report_model(f"Model, {work}", partial(peer, inputs), partial(ours, **inputs), rounds)
        answers = {name: partial(pipe, photo, questions) for name, pipe in pipes.items()}
        report(
            f"JPEG to answer, {work}", lambda questions=questions: peer(processor(photo, questions)), answers, rounds
        )


if __name__ == "__main__":
    main()
