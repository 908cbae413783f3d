"""LoRA through peft: the head is trained and saved, and the adapter's folder loads as a whole model."""

import peft
import pytest
import tiny
import torch
import transformers
from training import runs

import vlp_hf
from vlp_hf.training import Trainer

LABELS = {0: "cat", 1: "dog", 2: "bird", 3: "fish"}
TARGETS = ["query", "value"]


def saved_base(folder, approach="vilt", task="pretraining"):
    for part in tiny.create(approach, task):
        part.save_pretrained(folder / "base")
    return str(folder / "base")


def take_a_step(model, inputs):
    model.train()(**inputs).logits.square().sum().backward()
    torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 0.01).step()
    return model.eval()


def assert_same_logits(found, expected, inputs):
    torch.testing.assert_close(found(**inputs).logits, expected(**inputs).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("approach", ["vilt", "vinvl"])
def test_an_adapter_loads_whole_in_every_way(approach, tmp_path):
    model, processor = vlp_hf.load(saved_base(tmp_path, approach), "vqa", {"max_length": 33}, id2label=LABELS)
    inputs, folder = processor(tiny.images()[0], "a star"), str(tmp_path / "adapter")
    tuned = take_a_step(peft.get_peft_model(model, peft.LoraConfig(target_modules=TARGETS)), inputs)
    tuned.save_pretrained(folder)

    loaded, loaded_processor = vlp_hf.load(folder)
    assert loaded.config.id2label == LABELS and loaded_processor.max_length == 33
    assert_same_logits(loaded, tuned, inputs)
    assert_same_logits(transformers.AutoModelForVisualQuestionAnswering.from_pretrained(folder), tuned, inputs)
    best = LABELS[int(tuned(**inputs).logits.argmax())]
    for pipe in (vlp_hf.pipeline(model=folder), transformers.pipeline("vqa", folder)):
        assert pipe(tiny.images()[0], "a star")[0]["answer"] == best


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("reasoning", {"task_type": "SEQ_CLS", "target_modules": TARGETS}),
        ("reasoning", {"target_modules": "all-linear", "use_dora": True}),
        ("retrieval", {"target_modules": TARGETS}),
        ("captioning", {"target_modules": TARGETS}),
    ],
)
def test_pefts_defaults_train_and_save_what_a_task_needs(task, settings, tmp_path):
    base = saved_base(tmp_path)
    model, processor = vlp_hf.load(base, task)
    inputs = tiny.inputs(processor, tiny.rows(task))
    tuned = take_a_step(peft.get_peft_model(model, peft.LoraConfig(**settings)), inputs)
    tuned.save_pretrained(tmp_path / "adapter")
    loaded, _ = vlp_hf.load(tmp_path / "adapter")
    assert loaded.task == task and not loaded.untrained_weights
    assert_same_logits(loaded, tuned, inputs)
    assert_same_logits(peft.PeftModel.from_pretrained(vlp_hf.load(base, task)[0], tmp_path / "adapter"), tuned, inputs)


def test_an_adapter_added_by_transformers_comes_back_from_the_hub(hub, tmp_path):
    tiny.create("vilt", "vqa")[0].push_to_hub("me/base")
    model, processor = vlp_hf.load("me/base", id2label=LABELS)
    model.add_adapter(peft.LoraConfig(target_modules=TARGETS))
    inputs = processor(tiny.images()[0], "a star")
    take_a_step(model, inputs).push_to_hub("me/adapter")
    auto = transformers.AutoModelForVisualQuestionAnswering.from_pretrained("me/adapter")
    for loaded in (auto, transformers.pipeline("vqa", "me/adapter").model):
        assert loaded.config.id2label == LABELS
        assert_same_logits(loaded, model, inputs)


def test_a_bare_adapter_takes_the_rest_from_its_base_and_is_never_applied_twice(tmp_path):
    model, processor = vlp_hf.load(saved_base(tmp_path, task="vqa"))
    inputs, folder = processor(tiny.images()[0], "a star"), tmp_path / "adapter"
    tuned = take_a_step(peft.get_peft_model(model, peft.LoraConfig(target_modules=TARGETS)), inputs)
    tuned.save_pretrained(folder)
    for path in folder.glob("[!a]*.json"):
        path.unlink()
    assert_same_logits(vlp_hf.load(folder)[0], tuned, inputs)
    assert vlp_hf.pipeline(model=folder)(tiny.images()[0], "a star")[0]["answer"] in tiny.ANSWERS

    tuned.merge_and_unload().save_pretrained(folder)
    with pytest.raises(vlp_hf.InputError, match="both a whole model and an adapter"):
        vlp_hf.load(folder)


def test_our_trainer_resumes_an_adapter_to_the_same_weights(tmp_path):
    base = saved_base(tmp_path)

    def trained(checkpoint=None):
        torch.manual_seed(0)
        model, processor = vlp_hf.load(base, "vqa", id2label=dict(enumerate(tiny.ANSWERS)))
        adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=TARGETS))
        settings = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "label_smoothing_factor": 0.1}
        collator = vlp_hf.QuestionAnsweringCollator(processor, model.config)
        Trainer(adapted, runs.arguments(tmp_path / "run", **settings), collator, tiny.rows("vqa")).train(checkpoint)
        return adapted.eval(), processor(tiny.images()[0], "a star")

    (whole, inputs), (resumed, _) = trained(), trained(tmp_path / "run" / "checkpoint-1")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    assert_same_logits(vlp_hf.load(tmp_path / "run" / "checkpoint-2")[0], whole, inputs)
