"""Files to masked batches: our collator beside transformers' ViltProcessor with its masking collator."""

from functools import partial
from pathlib import Path
from typing import Any

import transformers
from PIL import Image
from timing import compare, photos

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


def main() -> None:
    files, tokenizer, config = photos(__doc__), word_tokenizer(CAPTIONS), vlp_hf.ViLTConfig()
    collators = {
        "ours": vlp_hf.MaskedLMCollator(vlp_hf.ViLTProcessor.from_config(config, tokenizer), config),
        "peer": partial(plain_collator, transformers.ViltProcessor(transformers.ViltImageProcessor(), tokenizer)),
        "on Pillow": partial(
            plain_collator, transformers.ViltProcessor(transformers.ViltImageProcessorPil(), tokenizer)
        ),
    }
    for work, texts_per_photo in {"distinct photos": 1, "5 texts of each photo": 5}.items():
        rows = rows_of(files, texts_per_photo)
        ours, peer, pillow = compare({name: partial(each, rows) for name, each in collators.items()}).values()
        print(
            f"{work:<24} peer {peer * 1000:5.0f} ms   ours {ours * 1000:5.0f} ms   {peer / ours:5.2f}x"
            f"   ({pillow / ours:.2f}x the peer's Pillow backend)"
        )


if __name__ == "__main__":
    main()
