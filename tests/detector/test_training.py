import json
import math

import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from vlp_hf import DetectionCollator, RegionSource, VinVLForObjectDetection
from vlp_hf.data import load_dataset
from vlp_hf.errors import InputError
from vlp_hf.evaluation import evaluate
from vlp_hf.training import load_recipe, train
from vlp_hf.training.tasks import detection

LOSSES = {"loss_objectness", "loss_rpn_box_reg", "loss_classifier", "loss_box_reg", "loss_attribute"}


def row(*boxes, label="dog", attributes=("red", "unheard of"), is_crowd=False):
    image = Image.new("RGB", (100, 80))
    ImageDraw.Draw(image).rectangle((10, 20, 39, 59), "white")
    objects = {"labels": [label], "attributes": [list(attributes)], "is_crowd": [is_crowd]}
    return {"image": image, "objects": {"boxes": list(boxes)} | {key: v * len(boxes) for key, v in objects.items()}}


GOOD = row([10, 20, 40, 60])
AWKWARD = {
    "no boxes": row(),
    "crowd": row([10, 20, 40, 60], is_crowd=True),
    "zero size": row([10, 20, 10, 20]),
    "inside out": row([40, 60, 10, 20]),
    "outside": row([200, 20, 300, 60], [-50, -50, -1, -1]),
    "unknown class": row([10, 20, 40, 60], label="yeti"),
}


def test_boxes_follow_flips_and_scales(detector):
    torch.manual_seed(0)
    model, processor = detector
    batch, seen = DetectionCollator(processor, model.config, shortest_edges=[80, 160])([GOOD] * 24), set()
    for pixels, mask, objects in zip(batch["pixel_values"], batch["pixel_mask"], batch["labels"], strict=True):
        rows, columns = (pixels[0] > 20).nonzero().T
        white = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert objects["boxes"].tolist() == [white]
        assert (objects["class_labels"].tolist(), objects["attribute_labels"][0, :2].tolist()) == ([1], [1, 0])
        seen.add((int(mask[:, 0].sum()), int(white[0])))
    assert seen == {(80, 10), (80, 60), (160, 20), (160, 120)}


@pytest.mark.parametrize("form", ["detector_c4", "detector_fpn"])
@pytest.mark.parametrize("case", [*AWKWARD, "good"])
def test_every_row_gives_finite_gradients_to_every_trainable_weight(case, form, converted):
    torch.manual_seed(0)
    model, processor = converted[form]
    batch = DetectionCollator(processor, model.config, shortest_edges=[64])([AWKWARD.get(case, GOOD)])
    assert len(batch["labels"][0]["boxes"]) == (case == "good")
    outputs = model(**batch)
    assert outputs.loss_dict.keys() == LOSSES and (outputs.loss_dict["loss_attribute"] > 0) == (case == "good")
    gradients = torch.autograd.grad(outputs.loss, [weight for weight in model.parameters() if weight.requires_grad])
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_the_stock_trainer_lowers_the_loss(detector, tmp_path):
    torch.manual_seed(0)
    model, processor = VinVLForObjectDetection(detector[0].config), detector[1]
    model.config.train_regions_per_image, rows = 16, [GOOD, GOOD, *AWKWARD.values()]
    settings = {"max_steps": 16, "learning_rate": 3e-3, "remove_unused_columns": False, "use_cpu": True}
    args = transformers.TrainingArguments(
        tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=2, **settings
    )
    collator = DetectionCollator(processor, model.config, shortest_edges=[64])
    trainer = transformers.Trainer(model, args, collator, train_dataset=rows, processing_class=processor)
    before = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(rows)["eval_loss"] < 0.7 * before


def run(name, *overrides):
    return train(load_recipe(f"detector/{name}", overrides))


def test_two_stages_learn_the_scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "loss_attribute" not in run("scenes")
    assert run("scenes_attributes", "data.eval=null").keys() >= LOSSES
    scores = evaluate("runs/scenes-detector", "scenes", split="test", data_options={"size": 100})
    assert scores["map_50"] >= 0.8 and scores["attribute_accuracy"] >= 0.9

    source = RegionSource.from_pretrained("runs/scenes-detector")
    assert set(source.model.config.label2id) == {"__background__", "circle", "square", "triangle", "cross", "star"}
    scenes = load_dataset("scenes", "detection", "test", size=100)
    right = [sorted(source([each["image"]])[0]["labels"]) == sorted(each["objects"]["labels"]) for each in scenes]
    assert sum(right) >= 80  # with the saved extraction settings, which scoring sets aside


def test_the_papers_recipes_run_with_their_sets_replaced(tmp_path, monkeypatch, timm_folder):
    monkeypatch.chdir(tmp_path)
    label_map = {"label_to_idx": {"star": 1, "disc": 2}, "attribute_to_idx": {"blue": 1, "red": 2}}
    (tmp_path / "labels.json").write_text(json.dumps(label_map))
    (tmp_path / "aliases.txt").write_text("disc,circle\n")
    scenes = "{source: scenes, options: {size: 20, shapes: [star, circle, cross]}, min_instances: 30}"
    common = [
        "data={label_map: labels.json, aliases: aliases.txt, min_count: 1, eval: null}",
        f"data.sets.visual_genome={scenes}",
        "training={max_steps: 2, dataloader_num_workers: 0, logging_steps: 1}",
        "collator.shortest_edges=[64]",
        "model.config={depths: [1, 2, 2, 2], train_regions_per_image: 4}",
    ]
    others = [f"data.sets.{name}={scenes}" for name in ("coco", "objects365", "open_images")]
    assert math.isfinite(run("four_sets", *common, *others, f"model.backbone={timm_folder()[0]}")["loss"])
    with pytest.warns(UserWarning, match="outside the vocabulary"):
        assert math.isfinite(run("attributes", *common)["loss_attribute"])
    first, second = (
        transformers.AutoConfig.from_pretrained(f"runs/{name}") for name in ("detector-four-sets", "detector")
    )
    assert (list(first.id2label.values())[1:], first.id2attribute) == (["star", "disc", "cross"], {})
    assert (list(second.id2label.values())[1:], second.id2attribute[2]) == (["star", "disc"], "red")


def test_sets_can_be_balanced(tmp_path):
    sets = "data.sets={full: {options: {size: 30}, min_instances: 0}, round: {options: {size: 10}}, pointed: null}"
    args = transformers.TrainingArguments(tmp_path, use_cpu=True)
    jobs = (
        detection.prepare(load_recipe("detector/scenes", [sets, f"data.balance={on}"]), args) for on in (False, True)
    )
    assert [len(job.train_dataset) for job in jobs] == [40, 60]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.config.nms_fitler=1", "Did you mean nms_filter"),
        ("model={checkpoint: a, backbone: b}", "set the other to null"),
        ("data.sets={full: null, round: null, pointed: null}", "at least one set"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(override, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run("scenes", override, f"output_dir={tmp_path}")
