"""ViLT's arrow files: one row per image, or pair of images, with lists of texts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from vlp_hf.data.image_ids import Picture, picture_at, unpacked_images
from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Row, Splits, truth
from vlp_hf.data.splits import splits_of

# Each gives the corpus and the split.
_FILE_NAMES = {
    "captions": r"(coco|f30k|conceptual|sbu|vg)(?:_caption(?:_karpathy)?_([a-z]+))?(?:_\d+)?\.arrow",
    "vqa": r"(vqav2)_(.+)\.arrow",
    "reasoning": r"(nlvr2)_(.+)\.arrow",
}


def tables(source: Source) -> Splits:
    """The files of the source's task. In a folder of several corpora, splits are named like `coco_train`."""

    def rows(path: Path, _: str) -> Iterator[Row]:
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        columns = ["image_0", "image_1"] if source.task == "reasoning" else ["image"]
        folder = unpacked_images(path, (image.as_py() for column in columns for image in table[column]))
        records = (record for batch in table.drop_columns(columns).to_batches(1000) for record in batch.to_pylist())
        for index, record in enumerate(source.each(path, records)):
            if source.task == "reasoning":
                files = {f"{record['identifier']}-img{side}.png": side * len(table) + index for side in (0, 1)}
                yield from _statements(record, [picture_at(folder / str(file), name) for name, file in files.items()])
            else:
                picture = picture_at(folder / str(index), record["image_id"])
                yield from _questions(record, picture) if source.task == "vqa" else _captions(record, picture)

    files = [(match[1], match[2] or "train", path) for path, match in source.matching(_FILE_NAMES[source.task])]
    several = len({corpus for corpus, _, _ in files}) > 1
    return splits_of(rows, [(f"{corpus}_{split}" if several else split, path) for corpus, split, path in files])


def _captions(record: Any, picture: Picture) -> Iterator[Row]:
    return ({"image": picture, "caption": caption.strip()} for caption in record["caption"])


def _questions(record: Any, picture: Picture) -> Iterator[Row]:
    for index, question in enumerate(record["questions"]):
        yield {
            "image": picture,
            "question_id": str(record["question_id"][index]),
            "question": question,
            "answers": record["answers"][index] if record["answers"] else [],
            "answer_type": "",
            "answer_scores": record["answer_scores"][index] if record["answers"] else [],
        }


def _statements(record: Any, pictures: list[Picture]) -> Iterator[Row]:
    for index, (statement, label) in enumerate(zip(record["questions"], record["answers"], strict=True)):
        identifier = f"{record['identifier']}-{index}"
        yield {"images": pictures, "identifier": identifier, "statement": statement, "label": truth(label)}
