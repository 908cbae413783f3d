"""Optimiser groups, and SGD beside AdamW."""

import pytest
import tiny
import torch
import transformers

import vlp_hf
from vlp_hf.training import Optimization, Trainer, load_recipe


def pixel_bert_trainer(folder, optimization=None):
    model, processor = tiny.create("pixel_bert", "vqa")
    args = transformers.TrainingArguments(
        folder, max_steps=8, per_device_train_batch_size=2, learning_rate=1e-4, weight_decay=0.01, warmup_steps=2,
        save_steps=3, logging_steps=1, remove_unused_columns=False, use_cpu=True,
    )  # fmt: skip
    collator = vlp_hf.QuestionAnsweringCollator(processor, model.config)
    optimization = optimization or load_recipe("pixel_bert/pretraining").optimizer
    return Trainer(model, args, collator, tiny.rows("vqa"), optimization=optimization)


def test_two_optimisers_and_the_step_schedule_survive_a_resume(tmp_path):
    whole, resumed = pixel_bert_trainer(tmp_path / "whole"), pixel_bert_trainer(tmp_path / "resumed")
    whole.train()
    resumed.train(str(tmp_path / "whole" / "checkpoint-3"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)

    groups = resumed.optimizer.param_groups
    assert {(group["algorithm"], group["weight_decay"]) for group in groups} == {
        ("sgd", 5e-4),
        ("adamw", 0.01),
        ("adamw", 0),
    }
    for group in groups:
        rate, memory = {"sgd": (1e-2, "momentum_buffer"), "adamw": (1e-4, "exp_avg")}[group["algorithm"]]
        assert group["lr"] == pytest.approx(rate / 100)
        assert memory in resumed.optimizer.state[group["params"][0]]
    rates = [entry["learning_rate"] / 1e-4 for entry in resumed.state.log_history if "learning_rate" in entry]
    assert rates == pytest.approx([0.333, 0.6665, 1, 1, 1, 0.1, 0.1, 0.01])


def test_a_group_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(vlp_hf.InputError, match="bakbone matches no parameter"):
        pixel_bert_trainer(tmp_path, Optimization(groups=[{"match": "bakbone", "frozen": True}]))
