"""Oscar's data sets, whose images are precomputed regions."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from vlp_hf.checkpoints.answer_lists import read_answers
from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.data import tsv
from vlp_hf.data.readers.source import Source, existing
from vlp_hf.data.regions.column import RegionFiles
from vlp_hf.data.schema import Row, Splits, truth
from vlp_hf.data.splits import splits_of
from vlp_hf.errors import InputError


def captioning(source: Source) -> Splits:
    """A yaml file that names `feature`, `label` and `caption` files."""

    def rows(path: Path, _: str) -> Iterator[Row]:
        settings = source.yaml(path)
        features, labels, captions = (source.required(path, settings[name]) for name in ("feature", "label", "caption"))
        regions, records = RegionFiles(features, labels), source.json(captions)
        for record in source.each(captions, records["annotations"] if isinstance(records, dict) else records):
            yield {"image": regions.picture(record["image_id"]), "caption": record["caption"]}

    return splits_of(rows, [(path.stem, path) for path in source.yaml_files_with("feature")])


def retrieval(source: Source) -> Splits:
    """`test_captions.pt` and a feature folder. A list such as `test_img_keys_1k.tsv` is the split `test_1k`."""

    def rows(path: Path, split: str) -> Iterator[Row]:
        is_list = path.suffix == ".tsv"
        stored = read_torch_file(source.required(path, f"{split.partition('_')[0]}_captions.pt") if is_list else path)
        captions, regions = {str(image): texts for image, texts in stored.items()}, _feature_folder(source, path)
        for image in map(str.strip, source.lines(path)) if is_list else source.each(path, captions):
            texts = json.loads(captions[image]) if isinstance(captions[image], str) else captions[image]
            yield from ({"image": regions.picture(image), "caption": text} for text in texts)

    files = source.matching(r"(.+)_(?:captions\.pt|img_keys(_.+)\.tsv)")
    return splits_of(rows, [(match[1] + (match[2] or ""), path) for path, match in files])


def pretraining(source: Source) -> Splits:
    """A yaml file that names a corpus of captions and questions, and each of its sets' features and labels."""

    def rows(path: Path, _: str) -> Iterator[Row]:
        settings = source.yaml(path)
        sets = settings["corpus"].split("_")

        @cache
        def regions(name: str, *chunk: str) -> RegionFiles:
            features, labels = (
                path.parent / settings[kind][name] for kind in ("image_feature_path", "image_label_path")
            )
            folder = features.joinpath(*chunk) if features.joinpath(*chunk).is_dir() else features
            return RegionFiles(existing(folder / "features.tsv"), existing(labels / "predictions_gt.tsv"))

        @cache
        def answers(name: str) -> dict[str, str]:
            answer_rows = tsv.read_rows(existing(path.parent / settings["image_label_path"][name] / "QA_fileB.tsv"))
            return {question: " ".join(json.loads(cell)["labels"]) for question, cell in answer_rows}

        corpus = source.required(path, settings["corpus_file"])
        for image_key, label_key, text in source.each(corpus, tsv.read_rows(corpus)):
            (_, *chunk, image), (name, *label) = image_key.split("_"), label_key.split("_")
            name = "googlecc" if name == "cc" else name
            if name in sets:
                answer = answers(name)[label[-1]] if "qa" in label else ""
                yield {"image": regions(name, *chunk).picture(image), "caption": text, "answer": answer}

    return splits_of(rows, [("train", path) for path in source.yaml_files_with("corpus_file")])


def questions(source: Source) -> Splits:
    """VQA's `val2014_qla_mrcnn.json` and GQA's `gqa_bal_qla_val.json`, with the list that names their answers."""

    def rows(path: Path, split: str) -> Iterator[Row]:
        is_gqa = path.name.startswith("gqa")
        listed = "trainval_testdev_all_ans2label.pkl" if is_gqa else "trainval_ans2label.pkl"
        answers = dict(enumerate(read_answers(existing(source.options.answers or source.required(path, listed)))))
        regions = _features(source, path, "gqa" if is_gqa else re.sub(r"\d{4}$", "", split))
        for record in source.each(path, source.json(path)):
            labels = record.get("an") or []
            if unknown := [label for label in labels if label not in answers]:
                raise InputError(f"answer {unknown[0]} is not in the list. Give this set's list as `answers`.")
            yield {
                "image": regions.picture(record["img_id"], _tags(record["o"])),
                "question_id": str(record["q_id"]),
                "question": record["q"],
                "answers": [answers[label] for label in labels],
                "answer_type": "",
                **({} if is_gqa else {"answer_scores": record.get("s") or []}),
            }

    vqa = [(match[1], path) for path, match in source.matching(r"(.+)_qla_mrcnn\.json")]
    gqa = source.matching(r"gqa_(all|bal)_qla_(.+)\.json")
    return splits_of(rows, vqa or [(f"{m[2]}_{m[1].replace('bal', 'balanced')}", path) for path, m in gqa])


def nlvr2(source: Source) -> Splits:
    """`nlvr2_dev.json` and its like. They lack the official identifiers, so rows are numbered."""

    def rows(path: Path, split: str) -> Iterator[Row]:
        regions = _features(source, path, "nlvr2")
        for number, record in enumerate(source.each(path, source.json(path))):
            yield {
                "images": [
                    regions.picture(record["img_id"][side], _tags(record["o"][side])) for side in ("left", "right")
                ],
                "identifier": record.get("identifier", f"{split}-{number}"),
                "statement": record["q"],
                "label": truth(record["label"]),
            }

    return splits_of(rows, [(match[1], path) for path, match in source.matching(r"nlvr2_(train|dev|test\d)\.json")])


def _tags(text: str) -> list[str]:
    return [tag for tag in text.split(";" if ";" in text else None) if tag]


def _features(source: Source, path: Path, prefix: str) -> RegionFiles:
    files = (_region_file(source, path, f"{prefix}_img_frcnn_feats{suffix}") for suffix in (".tsv", ".pt"))
    file = next(filter(None, files), None)
    return RegionFiles(file) if file else _feature_folder(source, path)


def _feature_folder(source: Source, path: Path) -> RegionFiles:
    if not (features := _region_file(source, path, "features.tsv")):
        raise InputError(f"no region features for {path.name}. Give their folder as `images`.")
    labels = features.with_name("predictions.tsv")
    return RegionFiles(features, labels if labels.is_file() else None)


def _region_file(source: Source, path: Path, name: str) -> Path | None:
    return source.images.find(name) if source.images else source.to_device_of(path, name)
