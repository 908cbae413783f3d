"""Public sets of questions and statements."""

import json
from collections.abc import Iterator
from pathlib import Path

from vlp_hf.data.readers.source import Source
from vlp_hf.data.schema import Row, Splits, truth
from vlp_hf.data.splits import splits_of
from vlp_hf.errors import InputError


def vqav2(source: Source) -> Splits:
    """VQA's question files, each with its annotation file unless it is a test set."""

    def answers_by_question(path: Path) -> dict[int, Row]:
        return {
            record["question_id"]: {
                "answers": [answer["answer"] for answer in record["answers"]],
                "answer_type": record["answer_type"],
            }
            for record in source.each(path, source.json(path)["annotations"])
        }

    def rows(path: Path, split: str) -> Iterator[Row]:
        name = path.name.replace("OpenEnded_", "").replace("_questions", "_annotations")
        annotations = source.to_device_of(path, name) if split.startswith("test") else source.required(path, name)
        answers = answers_by_question(annotations) if annotations else {}
        content = source.json(path)
        folder = content.get("data_subtype", split).replace("-dev", "")
        for record in source.each(path, content["questions"]):
            image, question = record["image_id"], record["question_id"]
            if annotations and question not in answers:
                raise InputError(f"{name} has no answers to question {question}. Use files of the same release.")
            yield {
                "image": source.picture(f"COCO_{folder}_{image:012}.jpg", image, folder),
                "question_id": str(question),
                "question": record["question"],
                **answers.get(question, {"answers": [], "answer_type": ""}),
            }

    files = source.matching(r"(?:v2_)?OpenEnded_mscoco_(.+)_questions\.json")
    return splits_of(rows, [(match[1], path) for path, match in files])


def gqa(source: Source) -> Splits:
    """`train_balanced_questions.json` and its like."""

    def rows(path: Path, _: str) -> Iterator[Row]:
        for question, record in source.each(path, source.json(path).items()):
            yield {
                "image": source.picture(f"{record['imageId']}.jpg", record["imageId"]),
                "question_id": question,
                "question": record["question"],
                "answers": [record["answer"]] if "answer" in record else [],
                "answer_type": "",
            }

    files = source.matching(r"(.+_(?:balanced|all))_questions(?:_\d+)?\.json")
    return splits_of(rows, [(match[1], path) for path, match in files])


def nlvr2(source: Source) -> Splits:
    """`dev.json` and its like, which are JSON Lines."""

    def rows(path: Path, _: str) -> Iterator[Row]:
        for record in map(json.loads, source.lines(path)):
            pair = record["identifier"].rsplit("-", 1)[0]
            yield {
                "images": [source.picture(f"{pair}-img{side}.png") for side in (0, 1)],
                "identifier": record["identifier"],
                "statement": record["sentence"],
                "label": truth(record["label"]),
            }

    files = source.matching(r"((?:(?:un)?balanced_)?(?:train|dev|test\d))\.json")
    return splits_of(rows, [(match[1], path) for path, match in files if '"left_url"' in next(source.lines(path), "")])
