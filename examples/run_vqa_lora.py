"""Fine-tune for VQA with LoRA, through peft and transformers' own Trainer, then merge the adapters.

python run_vqa_lora.py --model_name_or_path dandelin/vilt-b32-mlm --dataset questions.csv --output_dir lora
"""

from common import load_for_answers, parse
from peft import LoraConfig, get_peft_model
from transformers import Trainer

import vlp_hf

model_args, data_args, training_args = parse()
rows = data_args.load("vqa")
model, processor = load_for_answers(model_args.model_name_or_path, rows)
collator = vlp_hf.QuestionAnsweringCollator(processor, model.config)

adapted = get_peft_model(model, LoraConfig(r=8, target_modules=["query", "value"]))
adapted.print_trainable_parameters()
Trainer(adapted, training_args, collator, rows).train()

adapted.merge_and_unload().save_pretrained(training_args.output_dir)
processor.save_pretrained(training_args.output_dir)
