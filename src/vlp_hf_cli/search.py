"""Find the photos in a folder that best fit a text."""

import argparse
from pathlib import Path
from typing import Any

from vlp_hf_cli._arguments import add_optimize, positive
from vlp_hf_cli._ranks import reported_once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a dual encoder, or a retrieval or pretrained model: a folder or Hub id")
    parser.add_argument("folder", type=Path, help="searched with its subfolders")
    parser.add_argument("texts", nargs="+", metavar="text", help="one or more queries, each in quotes")
    parser.add_argument("--top-k", type=positive, default=5)
    parser.add_argument("--shortlist", type=positive, help="photos that a fusion model re-ranks (default: 16)")
    parser.add_argument("--retriever", help="a CLIP-like model for the shortlist, if the model has no embeddings")
    parser.add_argument("--rerank-weight", type=float, help="the fusion score's share; by default the model's setting")
    parser.add_argument("--index", metavar="FILE", help="where the photos' vectors are kept; by default in the cache")
    add_optimize(parser)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    import vlp_hf
    from vlp_hf.utils import ranks

    if not args.folder.is_dir():
        raise vlp_hf.InputError(f"{args.folder} is not a folder.")
    options = {"retriever": args.retriever, "optimize": args.optimize, "device": ranks.join()}
    pipe = vlp_hf.pipeline("image-text-retrieval", args.model, **options)
    photos = pipe.open_index(args.folder, args.index, shared=True) if pipe.embedder or args.index else args.folder
    results = pipe(args.texts, photos, top_k=args.top_k, shortlist=args.shortlist, rerank_weight=args.rerank_weight)
    return reported_once([{"text": text, "images": found} for text, found in zip(args.texts, results, strict=True)])


def show(queries: list[dict[str, Any]]) -> str:
    return "\n\n".join(
        "\n".join([query["text"], *(f"{each['score']:7.2f}  {each['image']}" for each in query["images"])])
        for query in queries
    )
