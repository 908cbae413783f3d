"""What people ask of any Trainer."""

import pytest
import tiny
import torch
import transformers
from torch.nn import functional as F
from training import runs

from vlp_hf.training import Trainer


def trainer_for(task, folder, config=None, **settings):
    model, processor = tiny.create("vilt", task, **config or {})
    collator = tiny.COLLATORS[task](processor, model.config)
    return Trainer(model, runs.arguments(folder, **settings), collator, tiny.rows(task))


@pytest.mark.parametrize(
    ("task", "config"), [*((task, {}) for task in tiny.TASKS), ("retrieval", {"contrastive_weight": 1})]
)
def test_label_smoothing_changes_every_tasks_loss(task, config, tmp_path):
    plain, smoothed = (
        trainer_for(task, tmp_path, config, max_steps=1, label_smoothing_factor=factor).train().training_loss
        for factor in (0, 0.3)
    )
    assert 0 < abs(smoothed - plain) < 100


def test_smoothed_losses_are_those_of_torch(tmp_path):
    for task, config in [("reasoning", {}), ("vqa", {"answer_loss": "softmax"})]:
        trainer = trainer_for(task, tmp_path, config, label_smoothing_factor=0.3)
        batch = trainer.data_collator(tiny.rows(task))
        _, outputs = trainer.compute_loss(trainer.model, batch, return_outputs=True)
        expected = F.cross_entropy(outputs.logits, batch["labels"], label_smoothing=0.3)
        torch.testing.assert_close(*(torch.autograd.grad(loss, outputs.logits) for loss in (outputs.loss, expected)))


@pytest.mark.parametrize("trainer_class", [Trainer, transformers.Trainer])
@pytest.mark.parametrize("task", ["vqa", "reasoning"])
def test_rows_without_labels_get_the_logits_of_labelled_ones(task, trainer_class, tmp_path):
    ours, rows = trainer_for(task, tmp_path), tiny.rows(task)
    trainer = trainer_class(ours.model, ours.args, ours.data_collator)
    unlabelled = [{name: row[name] for name in row.keys() - {"answers", "label"}} for row in rows]
    assert (trainer.predict(unlabelled).predictions == trainer.predict(rows).predictions).all()
