"""Models as ONNX graphs, each checked against PyTorch on inputs of other sizes than it was traced with."""

import importlib.util
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from vlp_hf import zoo
from vlp_hf.checkpoints.dual_encoders import is_dual_encoder
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLForObjectDetection
from vlp_hf.modeling.detector import boxes as box_ops
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.processing.pixel_graph import FILTERS, save_pixel_graph
from vlp_hf.processing.pixels import PixelImageProcessor
from vlp_hf.processing.processor import FusionProcessor
from vlp_hf.utils.writing import draft_folder, require_empty

Tensors = dict[str, Tensor]

_TOLERANCE = 1e-3  # of an output's largest value
_OUTPUTS = ("logits", "match_logits", "last_hidden_state", "pooler_output")


class _Graph(NamedTuple):
    name: str
    run: Callable[..., Tensors]
    traced: Tensors
    checked: Tensors


class _Network(nn.Module):
    def __init__(self, model: nn.Module, graph: _Graph) -> None:
        super().__init__()
        self.model, self.run, self.names = model, graph.run, list(graph.traced)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.run(**dict(zip(self.names, inputs, strict=True))).values())


@torch.no_grad()
def export(name_or_path: str | PathLike[str], output: str | PathLike[str]) -> dict[str, float]:
    """Write a fusion model's or detector's graphs, config and processor into the new folder `output`.

    Returns, for each graph's file, its largest difference from PyTorch as a share of the output's largest value.
    """
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("Export needs the onnx extra. In a clone of vlp_hf, run: pip install '.[onnx]'")
    require_empty(Path(output))
    checkpoint = zoo.fetch_checkpoint(name_or_path, {})
    model_type = checkpoint.model_type
    if is_dual_encoder(model_type):
        raise InputError(f"{name_or_path} is a dual encoder. Export takes a fusion model or VinVL's detector.")
    if model_type == VinVLDetectorConfig.model_type:
        model = VinVLForObjectDetection.from_pretrained(name_or_path, dtype=torch.float32)
        processor = VinVLDetectorImageProcessor.from_pretrained(name_or_path)
        graphs = _detector_graphs(model)
    else:
        model, processor = zoo.load(checkpoint, dtype=torch.float32, merge_ratio=0.0)
        zoo.require_trained(model)
        graphs = _fusion_graphs(model, processor)
    with draft_folder(Path(output)) as draft:
        errors = {graph.name: _write(model, graph, draft / graph.name) for graph in graphs}
        pixels = getattr(processor, "image_processor", None)
        if isinstance(pixels, PixelImageProcessor) and pixels.resample in FILTERS:
            save_pixel_graph(pixels, draft / "pixels.onnx")
    model.config.save_pretrained(output)
    processor.save_pretrained(output)
    return errors


def _write(model: nn.Module, graph: _Graph, path: Path) -> float:
    import onnxruntime

    expected = graph.run(**graph.checked)
    dynamic = [
        {axis: torch.export.Dim.DYNAMIC for axis in range(traced.ndim) if traced.shape[axis] != checked.shape[axis]}
        for traced, checked in zip(graph.traced.values(), graph.checked.values(), strict=True)
    ]
    torch.onnx.export(
        _Network(model, graph).eval(),
        ([tensor.contiguous() for tensor in graph.traced.values()],),
        path,
        input_names=list(graph.traced),
        output_names=list(expected),
        dynamic_shapes=(dynamic,),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    results = session.run(None, {name: tensor.numpy() for name, tensor in graph.checked.items()})
    errors = [
        (torch.from_numpy(result) - wanted).abs().max() / wanted.abs().max().clamp(min=1e-6)
        for result, wanted in zip(results, expected.values(), strict=True)
    ]
    if not (error := torch.stack(errors).max().item()) <= _TOLERANCE:
        raise InputError(f"{path.name} differs from PyTorch by {error:.1e}, so nothing was written.")
    return error


def _fusion_graphs(model: PreTrainedModel, processor: FusionProcessor) -> Iterator[_Graph]:
    """The two samples differ along every axis that is to be dynamic."""

    def sample(batch: int, length: int) -> Tensors:
        shape = (batch, model.num_images) if model.num_images > 1 else (batch,)
        index = torch.arange(torch.Size(shape).numel()).view(shape)
        images = [processor.random_image(model.config, batch) for _ in index.flatten()]
        texts = ["a " * (place + 1) for place in range(batch)]
        inputs = processor.encode_pairs(texts, images, index, padding="max_length", max_length=length)
        del inputs["word_ids"]
        if model.task is None or "tower_ids" not in model.head_inputs:
            inputs.pop("tower_ids", None)
        return inputs | processor.encode_images(images, index)

    def run(**inputs: Tensor) -> Tensors:
        return {name: tensor for name, tensor in model(**inputs).items() if name in _OUTPUTS}

    length = processor.max_length_for(model.config)
    yield _Graph("model.onnx", run, sample(5, length - 1), sample(2, length - 2))


def _detector_graphs(model: VinVLForObjectDetection) -> Iterator[_Graph]:
    """Non-maximum suppression, which comes between the networks, is left to the caller."""

    def propose(pixel_values: Tensor) -> Tensors:
        maps = model.model.backbone(pixel_values)
        outputs: Tensors = {}
        for level, (feature_map, anchors, logits, deltas) in enumerate(zip(maps, *model.rpn(maps), strict=True)):
            boxes = box_ops.decode(deltas.transpose(0, 1).flatten(1), anchors).transpose(0, 1)
            outputs |= {f"map_{level}": feature_map, f"proposals_{level}": boxes, f"objectness_{level}": logits}
        return outputs

    def describe(regions: Tensor, **maps: Tensor) -> Tensors:
        features = model.model.region_head(list(maps.values()), regions)
        return {"features": features, "logits": model.classifier(features), "deltas": model.box_regressor(features)}

    def regions_in(pixel_values: Tensor) -> Tensors:
        count, maps = 3 * len(pixel_values), model.model.backbone(pixel_values)[:4]
        corners = torch.rand(count, 2, 2).mul(min(pixel_values.shape[2:])).sort(1).values.flatten(1)
        regions = torch.cat([torch.randint(len(pixel_values), (count, 1)), corners], 1)
        return {"regions": regions} | {f"map_{level}": feature_map for level, feature_map in enumerate(maps)}

    pixels = [50 * torch.randn(shape) for shape in ((2, 3, 201, 267), (1, 3, 330, 150))]
    regions = [regions_in(each) for each in pixels]
    yield _Graph("proposals.onnx", propose, *({"pixel_values": each} for each in pixels))
    yield _Graph("regions.onnx", describe, *regions)
    if (head := model.attribute_head) is not None:
        found = [describe(**each)["features"] for each in regions]
        samples = ({"features": each, "classes": torch.ones(len(each), dtype=torch.long)} for each in found)
        yield _Graph("attributes.onnx", lambda **inputs: {"attribute_logits": head(**inputs)}, *samples)
