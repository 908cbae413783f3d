"""Fine-tune for statements about two images, as in NLVR2.

python run_reasoning.py --model_name_or_path dandelin/vilt-b32-mlm --dataset nlvr2/ --output_dir reasoning --do_eval
"""

from common import parse, train_and_save
from transformers import EvalPrediction

import vlp_hf
from vlp_hf.training import Trainer


def accuracy(outputs: EvalPrediction) -> dict[str, float]:
    return {"accuracy": float((outputs.predictions.argmax(1) == outputs.label_ids).mean())}


model_args, data_args, training_args = parse()
rows = data_args.load("reasoning")
model, processor = vlp_hf.load(model_args.model_name_or_path, "reasoning")
collator = vlp_hf.VisualReasoningCollator(processor, model.config)
trainer = Trainer(model, training_args, collator, rows, processing_class=processor, compute_metrics=accuracy)
train_and_save(trainer, data_args, "reasoning")
