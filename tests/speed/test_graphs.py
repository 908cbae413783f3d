"""Compiled, exported and ONNX graphs give the eager model's outputs."""

import subprocess
import sys
from pathlib import Path

import aligned
import numpy as np
import onnxruntime
import pytest
import tiny
import torch
from PIL import Image

import vlp_hf
from vlp_hf.export import export
from vlp_hf.processing.pixel_graph import save_pixel_graph

APPROACHES = ["vilt", "pixel_bert", "vinvl"]


def close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), expected, atol=2e-4, rtol=1e-3)


def sample(approach, task, processor, count=4):
    """A batch of mixed lengths and, except for a CNN, mixed shapes."""
    images = tiny.images()
    if approach == "pixel_bert":
        images = [image.resize((64 + 8 * count, 64)) for image in images]
    images += [image.transpose(Image.Transpose.ROTATE_180) for image in images]
    rows = [images[place::4] if task == "reasoning" else images[place] for place in range(count)]
    return dict(processor(rows, tiny.TEXTS[:count]))


@pytest.mark.parametrize(
    "approach, task",
    [*((approach, "vqa") for approach in tiny.APPROACHES), *(("vilt", task) for task in tiny.TASKS if task != "vqa")],
)
@torch.no_grad()
def test_whole_graph_compilation_and_export(approach, task):
    torch.compiler.reset()
    model, processor = tiny.create(approach, task)
    inputs = sample(approach, task, processor)
    expected = model(**inputs).logits
    close(torch.compile(model, fullgraph=True, backend="eager")(**inputs).logits, expected)
    close(torch.export.export(model, (), inputs).module()(**inputs).logits, expected)


def test_a_compiled_cnn_refuses_padded_images_and_still_trains_on_them():
    torch.compiler.reset()
    model, processor = tiny.create("pixel_bert", "vqa")
    batch, compiled = (
        vlp_hf.QuestionAnsweringCollator(processor, model.config)(tiny.rows("vqa")),
        torch.compile(model, backend="eager"),
    )
    with pytest.raises(RuntimeError, match="images of one size"):
        compiled(**batch)
    close(compiled.train()(**batch).loss, model(**batch).loss)


@pytest.mark.parametrize("approach, task", [("vilt", "pretraining"), ("pixel_bert", "vqa"), ("vinvl", "reasoning")])
def test_onnx_takes_the_processors_output_at_any_size(approach, task, tmp_path):
    model, processor = tiny.create(approach, task)
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    assert export(tmp_path / "model", tmp_path / "onnx")["model.onnx"] < 1e-4
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    for count in (1, 3):
        inputs = sample(approach, task, type(processor).from_pretrained(tmp_path / "onnx"), count)
        (logits,) = session.run(["logits"], {name: tensor.numpy() for name, tensor in inputs.items()})
        close(logits, model(**inputs).logits)
    if approach == "pixel_bert":
        padded = tiny.inputs(processor, tiny.rows(task))
        assert np.isnan(session.run(None, {name: tensor.numpy() for name, tensor in padded.items()})).all()
    with pytest.raises(vlp_hf.InputError, match="not empty"):
        export(tmp_path / "model", tmp_path / "onnx")


@pytest.mark.parametrize("kind", ["c4", "fpn"])
def test_the_detectors_networks_in_onnx_describe_boxes_as_it_does(kind, tmp_path):
    folder = tiny.DETECTOR.with_name(f"detector_{kind}")
    model, processor = vlp_hf.convert_detector(next(folder.glob("*.pth")), folder / "config.yaml")
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    export(tmp_path / "model", tmp_path / "onnx")

    def run(name, **available):
        session = onnxruntime.InferenceSession(tmp_path / "onnx" / f"{name}.onnx")
        results = session.run(None, {each.name: np.asarray(available[each.name]) for each in session.get_inputs()})
        return dict(zip((each.name for each in session.get_outputs()), results, strict=True))

    pixels = processor(tiny.images()[0])["pixel_values"]
    boxes = torch.tensor([[2.0, 3, 40, 50], [0, 0, pixels.shape[3] - 1, pixels.shape[2] - 1]])
    expected = model.eval()(pixels, boxes=[boxes])
    found = run("regions", regions=torch.nn.functional.pad(boxes, (1, 0)), **run("proposals", pixel_values=pixels))
    close(found["logits"], expected.logits[0])
    if model.attribute_head is not None:
        close(run("attributes", classes=expected.classes[0], **found)["attribute_logits"], expected.attribute_logits[0])


@pytest.mark.parametrize(("approach", "task"), [("pixel_bert", "retrieval"), ("vinvl", "vqa")])
@torch.no_grad()
def test_a_model_that_starts_from_a_dual_encoder_is_one_graph(approach, task):
    model, processor = aligned.create(approach, task)
    inputs = dict(tiny.inputs(processor, tiny.rows(task)))
    close(torch.export.export(model, (), inputs).module()(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 96},
        {"size": {"height": 32, "width": 48}, "resample": Image.Resampling.BILINEAR},
        {"size": {"height": 32, "width": 32}, "do_center_crop": True},
    ],
)
def test_the_pixel_graph_resizes_and_normalises_as_the_processor_does(settings, tmp_path):
    processor = vlp_hf.ViLTImageProcessor(image_mean=(0.4, 0.5, 0.6), **settings)
    save_pixel_graph(processor, tmp_path / "pixels.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "pixels.onnx")
    for size in [(640, 480), (427, 640), (50, 50), (900, 61), (333, 500)]:
        image = tiny.images()[0].resize(size)
        pixels, mask = session.run(None, {"image": np.asarray(image)})
        expected = processor(image)
        torch.testing.assert_close(torch.from_numpy(pixels), expected["pixel_values"], atol=2.1 / 127.5, rtol=0)
        assert torch.equal(torch.from_numpy(mask), expected["pixel_mask"])


@pytest.mark.parametrize("create", [lambda: tiny.create("vilt", "vqa"), lambda: aligned.create("pixel_bert", "vqa")])
def test_an_export_answers_without_torch(create, tmp_path):
    model, processor = create()
    model.mark_untrained(frozenset())
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    export(tmp_path / "model", tmp_path / "exported")
    script = Path(__file__).parents[2] / "examples" / "answer_without_torch.py"
    without = "import sys, runpy; sys.modules.update(torch=None, transformers=None, vlp_hf=None); "
    without += f"runpy.run_path({str(script)!r})"
    pipe = vlp_hf.pipeline(model=tmp_path / "model", device="cpu")
    for image, question in zip(tiny.images(), [*tiny.TEXTS[:3], "a [SEP] star"], strict=True):
        image.save(photo := tmp_path / "photo.jpg")
        printed = subprocess.check_output([sys.executable, "-c", without, tmp_path / "exported", photo, question])
        assert printed.decode().strip() == pipe(photo, question)[0]["answer"]
