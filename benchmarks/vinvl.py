"""VinVL's base fusion model beside the original's procedures on `BertModel`, with the same random weights."""

import copy
from functools import partial

import detector
import plain
import torch
from timing import photos, report, report_model

import vlp_hf
from vlp_hf.processing.tokenizers import word_tokenizer

QUESTION = "What color is the shirt of the man?"
TAGS = ["man", "shirt", "tree", "sky", "grass", "window", "table"]


def regions(count):
    return {"features": torch.rand(count, 2054), "labels": [TAGS[place % len(TAGS)] for place in range(count)]}


def time_questions(bert, folder, tokenizer, photo):
    ours = vlp_hf.VinVLForQuestionAnswering.from_encoder(folder, num_labels=3129)
    processor = vlp_hf.VinVLProcessor.from_config(ours.config, tokenizer)

    def peer(inputs):
        visual = plain.embed_regions(ours.model.visual_embedder, inputs["region_features"])
        visible = torch.cat([inputs["attention_mask"], inputs["region_mask"]], 1)
        _, pooled = plain.encode(bert.bert, visual, visible, inputs["input_ids"], inputs["token_type_ids"])
        return ours.answer_head(pooled)

    # The detector finds 10 to 100 objects. All become tags, and the first 50 become regions.
    for counts, rounds in (([50], 9), (torch.linspace(10, 100, 16).long().tolist(), 3)):
        images = [regions(count) for count in counts]
        padded, inputs = processor(images, QUESTION, padding="max_length"), processor(images, QUESTION)
        torch.testing.assert_close(ours(**inputs).logits, peer(padded), atol=1e-4, rtol=0)
        report_model(f"VQA, batch {len(images)}", partial(peer, padded), partial(ours, **inputs), rounds)
    time_whole_job(peer, ours, processor, photo)


def time_whole_job(peer, ours, processor, photo):
    """With the X152-C4 detector."""
    ours.train().eval()  # a pipeline refuses a head that has never been in training
    model, image_processor = detector.random_detector(), vlp_hf.VinVLDetectorImageProcessor()

    def peer_scores():
        pixels = image_processor(photo)["pixel_values"].contiguous()
        found = detector.plain(model, pixels)
        found |= {
            "image_size": pixels.shape[2:],
            "labels": [model.config.id2label[each] for each in found["classes"].tolist()],
        }
        return peer(processor(found, QUESTION, padding="max_length")).sigmoid().max().item()

    def answer(detector_dtype, **options):
        own = copy.copy(processor)
        own.region_source = vlp_hf.DetectorSource(copy.deepcopy(model).to(detector_dtype), image_processor)
        return partial(vlp_hf.pipeline(model=ours, processor=own, device="cpu", **options), photo, QUESTION)

    answers = {"ours": answer(torch.float32), "int8, the detector in bfloat16": answer(torch.bfloat16, optimize="int8")}
    torch.testing.assert_close(answers["ours"]()[0]["score"], peer_scores(), atol=2e-3, rtol=0)
    report("JPEG to answer", peer_scores, answers, rounds=2)


def time_captions(bert, folder, tokenizer):
    ours = vlp_hf.VinVLForCaptioning.from_encoder(folder)
    processor = vlp_hf.VinVLProcessor.from_config(ours.config, tokenizer, max_length=70, max_tag_length=30)
    inputs = processor(regions(50))
    image = inputs["input_ids"][0, 2:], inputs["region_features"][0]
    peer = partial(plain.beam_caption, bert, ours.model.visual_embedder, ours.config, *image, num_beams=5)
    generate = partial(ours.generate, **inputs, num_beams=5)
    caption = peer()
    assert generate()[0, : len(caption)].tolist() == caption
    report(f"Five-beam caption of {len(caption)} tokens", peer, {"ours": generate}, rounds=2, warm_ups=0)


if __name__ == "__main__":
    photo = photos(__doc__)[-1]
    torch.manual_seed(0)
    (bert, folder), tokenizer = plain.random_bert(), word_tokenizer([QUESTION, *TAGS])
    with torch.no_grad():
        time_captions(bert, folder.name, tokenizer)
        time_questions(bert, folder.name, tokenizer, photo)
