"""Two-stage retrieval beside exhaustive scoring, and a query over a large index."""

import argparse
import json
import time
from pathlib import Path

import torch
from timing import compare

import vlp_hf
from vlp_hf.processing.images import image_files
from vlp_hf.search.embedders import embedder_for
from vlp_hf.search.index import ImageIndex
from vlp_hf.search.scoring import score_all_pairs, score_pairs

NUM_PHOTOS, NUM_CAPTIONS, NUM_SAMPLED, NUM_VECTORS = 1000, 5000, 4, 100_000


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a retrieval model that was trained with the contrastive loss")
    parser.add_argument("photos", type=Path, help=f"a folder of at least {NUM_PHOTOS} photos")
    parser.add_argument("captions", type=Path, help="a Karpathy JSON file of their captions")
    parser.add_argument("--shortlist", type=int, default=16)
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    model, processor = vlp_hf.load(args.model, "retrieval", dtype=args.dtype)
    embedder = embedder_for(model, processor)
    described = {image["filename"]: image["sentences"] for image in json.loads(args.captions.read_bytes())["images"]}
    photos = image_files(args.photos)[:NUM_PHOTOS]
    captions = [sentence["raw"] for photo in photos for sentence in described[photo.name]][:NUM_CAPTIONS]

    def two_stage():
        similarities = embedder.embed_texts(captions) @ embedder.embed_images(photos).T
        wanted = torch.zeros_like(similarities, dtype=torch.bool)
        for dim in (0, 1):
            wanted.scatter_(dim, similarities.topk(args.shortlist, dim).indices, True)
        score_pairs(model, processor, photos, captions, *wanted.nonzero().T)

    def sampled():
        score_all_pairs(model, processor, photos[:NUM_SAMPLED], captions)

    score_all_pairs(model, processor, photos[:1], captions[:512])
    before, fast, after = seconds(sampled), seconds(two_stage), seconds(sampled)
    slow = (before + after) / 2 / NUM_SAMPLED * len(photos)
    print(f"{len(photos)} photos, {len(captions)} captions: two stages {fast:.0f} s")
    print(f"exhaustive {slow:.0f} s, projected from {NUM_SAMPLED} photos: {slow / fast:.1f}x")

    vectors = torch.nn.functional.normalize(torch.randn(NUM_VECTORS, model.config.embedding_size), dim=1)
    search = vlp_hf.pipeline("image-text-retrieval", model, processor, rerank_weight=0)
    index = ImageIndex(args.photos, [f"{place}.jpg" for place in range(NUM_VECTORS)], vectors, search.embedder)
    (query,) = compare({"query": lambda: search(captions[0], index)}, 21).values()
    print(f"embedding a query and finding its shortlist among {NUM_VECTORS:,} vectors: {query * 1000:.0f} ms")


if __name__ == "__main__":
    main()
