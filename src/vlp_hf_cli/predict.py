"""Answer questions about images, or caption them."""

import argparse
from pathlib import Path
from typing import Any

from vlp_hf_cli._arguments import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a folder or Hub id")
    parser.add_argument("images", nargs="+", type=Path, metavar="image", help="image files, or folders of them")
    parser.add_argument("-q", "--question", action="append", help="asked of every image; may be repeated")
    parser.add_argument("--top-k", type=positive, default=1, help="answers to show for each question")
    parser.add_argument("--batch-size", type=positive, default=8)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    import vlp_hf
    from vlp_hf.processing.images import image_files

    images = [str(file) for path in args.images for file in image_files(path)]
    model, processor = vlp_hf.load(args.model)
    if model.task not in ("vqa", "captioning"):
        raise vlp_hf.InputError(f"{args.model} has no head for questions or captions. Fine-tune it with vlp-hf train.")
    if (model.task == "vqa") != bool(args.question):
        raise vlp_hf.InputError(
            f"{args.model} is a {model.task} model: {'drop' if args.question else 'add'} --question."
        )
    if args.question:
        pipe = vlp_hf.pipeline("visual-question-answering", model, processor, top_k=args.top_k)
        items = [{"image": image, "question": question} for image in images for question in args.question]
    else:
        pipe, items = vlp_hf.pipeline("image-captioning", model, processor), [{"image": image} for image in images]
    results = pipe(items, batch_size=args.batch_size)
    return [item | {"predictions": predictions} for item, predictions in zip(items, results, strict=True)]


def show(rows: list[dict[str, Any]]) -> str:
    def line(predictions: list[dict[str, Any]], **item: str) -> str:
        said = (f"{each.get('answer', each.get('generated_text'))} ({each['score']:.2f})" for each in predictions)
        return "  ".join([*item.values(), ", ".join(said)])

    return "\n".join(line(**row) for row in rows)
