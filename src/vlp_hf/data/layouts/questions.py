"""Public question-answering sets."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from vlp_hf.data.schema import Row, Splits
from vlp_hf.data.source import Source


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

    def rows(path: Path, version: str, split: str) -> Iterator[Row]:
        answers = None
        if not split.startswith("test"):
            answers = answers_by_question(source.required(path, f"{version}mscoco_{split}_annotations.json"))
        content = source.json(path)
        folder = content.get("data_subtype", split).replace("-dev", "")
        for record in source.each(path, content["questions"]):
            image, question = record["image_id"], record["question_id"]
            yield {
                "image": source.picture(f"{folder}/COCO_{folder}_{image:012}.jpg", image),
                "question_id": str(question),
                "question": record["question"],
                **({"answers": [], "answer_type": ""} if answers is None else answers[question]),
            }

    files = source.matching(r"(v2_|)OpenEnded_mscoco_(.+)_questions\.json")
    return {match[2]: partial(rows, path, *match.groups()) for path, match in files}
