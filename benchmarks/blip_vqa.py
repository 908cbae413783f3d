"""Score and time BLIP's released VQA model on a table, as `vlp-hf evaluate` scores ours.

    python benchmarks/blip_vqa.py daquar/ --split test --questions 500

BLIP writes free text and has not seen the table's list of answers, so a second score forgives plurals.
"""

import argparse
import random
import statistics
import time

import torch
from transformers import BlipForQuestionAnswering, BlipProcessor

from vlp_hf import metrics
from vlp_hf.data import load_dataset

MODEL = "Salesforce/blip-vqa-base"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a VQA data set")
    parser.add_argument("--split", default="test")
    parser.add_argument("--questions", type=int, help="score a random sample of this many; by default all")
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    rows = load_dataset(args.data, "vqa", args.split)
    if args.questions:
        rows = rows.select(sorted(random.Random(0).sample(range(len(rows)), args.questions)))
    processor = BlipProcessor.from_pretrained(MODEL)
    model = BlipForQuestionAnswering.from_pretrained(MODEL, dtype=args.dtype).eval()

    answers, seconds = [], []
    for row in rows:
        start = time.perf_counter()
        inputs = processor(row["image"].convert("RGB"), row["question"], return_tensors="pt").to(model.dtype)
        with torch.inference_mode():
            tokens = model.generate(**inputs, max_new_tokens=10)
        answers.append(processor.decode(tokens[0], skip_special_tokens=True))
        seconds.append(time.perf_counter() - start)

    references = [[answer.replace("_", " ") for answer in given] for given in rows["answers"]]
    forgiven = [
        next((right for right in given if same_but_for_number(answer, right)), answer)
        for answer, given in zip(answers, references, strict=True)
    ]
    print(
        f"{len(rows)} questions, {statistics.median(seconds) * 1000:.0f} ms each on {torch.get_num_threads()} threads"
    )
    for name, predictions in {"exact": answers, "plurals forgiven": forgiven}.items():
        scores = metrics.load("vqa_accuracy").compute(
            predictions=predictions, references=references, groups=list(rows["image_id"]), intervals=True
        )
        low, high = scores["accuracy_interval"]
        print(f"accuracy, {name}: {scores['accuracy']:.3f} (95%: {low:.3f} to {high:.3f})")


def same_but_for_number(first, second):
    shorter, longer = sorted((first, second), key=len)
    return longer in (f"{shorter}s", f"{shorter}es")


if __name__ == "__main__":
    main()
