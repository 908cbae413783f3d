"""Files to masked batches, and a 12-megapixel JPEG to pixels, beside transformers' ViltProcessor."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from PIL import Image
from timing import photos, report

import vlp_hf
from vlp_hf.processing.tokenizers import word_tokenizer

BATCH_SIZE = 20
CAPTIONS = [
    "a man rides a horse along the beach at sunset",
    "two cats are sleeping on a red couch next to a remote control",
    "a plate of food with rice and broccoli on a wooden table",
    "people wait for a train on a crowded platform",
    "a child in a yellow coat flies a kite in the park",
]


def plain_collator(processor: Any, rows: list[dict[str, Any]]) -> Any:
    images = [Image.open(row["image"]).convert("RGB") for row in rows]
    batch = processor(images, [row["caption"] for row in rows], padding=True, return_tensors="pt")
    masker = transformers.DataCollatorForLanguageModeling(processor.tokenizer)
    batch["input_ids"], batch["labels"] = masker.torch_mask_tokens(batch["input_ids"])
    return batch


def rows_of(files: list[Path], texts_per_photo: int) -> list[dict[str, Any]]:
    return [
        {"image": str(files[row // texts_per_photo % len(files)]), "caption": CAPTIONS[row % len(CAPTIONS)]}
        for row in range(BATCH_SIZE)
    ]


def time_batches(files: list[Path]) -> None:
    tokenizer, config = word_tokenizer(CAPTIONS), vlp_hf.ViLTConfig()
    ours = vlp_hf.MaskedLMCollator(vlp_hf.ViLTProcessor.from_config(config, tokenizer), config)
    peer, on_pillow = (
        partial(plain_collator, transformers.ViltProcessor(image_processor(), tokenizer))
        for image_processor in (transformers.ViltImageProcessor, transformers.ViltImageProcessorPil)
    )
    for work, texts_per_photo in {"20 distinct photos": 1, "5 texts of each of 4 photos": 5}.items():
        rows = rows_of(files, texts_per_photo)
        report(work, partial(peer, rows), {"ours": partial(ours, rows), "the peer on Pillow": partial(on_pillow, rows)})


def time_large_jpeg(files: list[Path]) -> None:
    """A mosaic of the photos at their own scale, so that it is as rich in detail as they are."""
    mosaic, file = Image.new("RGB", (4032, 3024)), io.BytesIO()
    for place in range(12 * 9):
        mosaic.paste(Image.open(files[place % len(files)]), (place % 12 * 336, place // 12 * 336))
    mosaic.save(file, "JPEG", quality=92)

    def peer(image_processor: Any) -> Any:
        return image_processor(Image.open(io.BytesIO(file.getvalue())).convert("RGB"), return_tensors="pt")

    reduced, whole = (
        partial(vlp_hf.ViLTImageProcessor(reduce_large_jpegs=on), file.getvalue()) for on in (True, False)
    )
    ours = {"ours": reduced, "ours, decoded whole": whole}
    ours["the peer on Pillow"] = partial(peer, transformers.ViltImageProcessorPil())
    report("One 4032x3024 JPEG", partial(peer, transformers.ViltImageProcessor()), ours, rounds=9)
    levels = (reduced()["pixel_values"] - whole()["pixel_values"]).abs() * 127.5
    print(f"  reduced decoding changes levels by {levels.mean():.2f} of 255 on average, and at most {levels.max():.0f}")


if __name__ == "__main__":
    files = photos(__doc__)
    time_batches(files)
    time_large_jpeg(files)
