"""Fine-tune for visual question answering.

python run_vqa.py --model_name_or_path dandelin/vilt-b32-mlm --dataset vqav2/ --output_dir vqa --do_eval
"""

import numpy as np
from common import load_for_answers, parse, train_and_save
from transformers import EvalPrediction

import vlp_hf
from vlp_hf.training import Trainer


def soft_accuracy(outputs: EvalPrediction) -> dict[str, float]:
    """The mean target score of the top answer. `vlp-hf evaluate` gives the official accuracy."""
    best = outputs.predictions.argmax(1, keepdims=True)
    return {"soft_accuracy": float(np.take_along_axis(outputs.label_ids, best, 1).mean())}


model_args, data_args, training_args = parse()
rows = data_args.load("vqa")
model, processor = load_for_answers(model_args.model_name_or_path, rows)
collator = vlp_hf.QuestionAnsweringCollator(processor, model.config)
trainer = Trainer(model, training_args, collator, rows, processing_class=processor, compute_metrics=soft_accuracy)
train_and_save(trainer, data_args, "vqa")
