"""The arguments and last steps that the scripts share."""

from dataclasses import dataclass, field
from typing import Any

import transformers

import vlp_hf
from vlp_hf.checkpoints import known_answers
from vlp_hf.data import load_dataset
from vlp_hf.training import Trainer


@dataclass
class ModelArguments:
    model_name_or_path: str = field(metadata={"help": "A checkpoint of any approach: a folder or Hub id."})


@dataclass
class DataArguments:
    dataset: str = field(default="scenes", metadata={"help": "Anything that vlp_hf.data.load_dataset reads."})
    eval_split: str = "validation"
    max_samples: int | None = field(default=None, metadata={"help": "Use only this many rows of each split."})

    def load(self, task: str, split: str = "train") -> Any:
        rows = load_dataset(self.dataset, task=task, split=split)
        return rows.select(range(min(len(rows), self.max_samples or len(rows))))


@dataclass
class TrainingArguments(transformers.TrainingArguments):
    remove_unused_columns: bool = False  # the collators read the raw rows


def parse(model_arguments: type = ModelArguments) -> tuple[Any, DataArguments, TrainingArguments]:
    parser = transformers.HfArgumentParser((model_arguments, DataArguments, TrainingArguments))
    model_args, data_args, training_args = parser.parse_args_into_dataclasses()
    transformers.set_seed(training_args.seed)
    return model_args, data_args, training_args


def load_for_answers(name_or_path: str, rows: Any) -> tuple[Any, Any]:
    """A VQA model with one output for each answer that it knew, and each that `rows` add."""
    answers = vlp_hf.data.build_answer_vocabulary(rows, known=known_answers(name_or_path))
    return vlp_hf.load(name_or_path, "vqa", id2label=dict(enumerate(answers)))


def train_and_save(trainer: Trainer, data_args: DataArguments, task: str) -> None:
    """With --do_eval, the results go into the model card. With --push_to_hub, saving pushes."""
    trainer.train(resume_from_checkpoint=trainer.args.resume_from_checkpoint)
    if trainer.args.do_eval:
        trainer.log_metrics("eval", trainer.evaluate(data_args.load(task, data_args.eval_split)))
    trainer.create_model_card(dataset=data_args.dataset)
    trainer.save_model()
