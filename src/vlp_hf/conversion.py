"""Foreign checkpoints to folders of ours."""

from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from vlp_hf import zoo
from vlp_hf.checkpoints import Checkpoint
from vlp_hf.checkpoints.answer_lists import read_answers
from vlp_hf.checkpoints.detector import FilePath, read_detector
from vlp_hf.errors import InputError
from vlp_hf.modeling.detector import VinVLDetectorConfig, VinVLForObjectDetection
from vlp_hf.processing.detector import VinVLDetectorImageProcessor
from vlp_hf.utils.writing import require_empty


def convert(
    source: FilePath,
    output: FilePath,
    config: FilePath | None = None,
    labels: FilePath | None = None,
    tokenizer: FilePath | None = None,
    region_source: FilePath | None = None,
) -> PreTrainedModel:
    """Save `source` as safetensors with its processor, and return the model.

    Args:
        source: an original ViLT `.ckpt`, a transformers ViLT repo, an Oscar folder or a detector's `.pth`.
        output: a new or empty folder.
        config: a detector's yaml.
        labels: a VQA model's answers, or a detector's label map.
        tokenizer: for a checkpoint that has none and whose vocabulary is not BERT's.
        region_source: for an Oscar model, the converted detector that lets it read raw images.
    """
    require_empty(Path(output))
    if config is not None or Path(source).suffix == ".pth":
        if tokenizer or region_source:
            raise InputError(f"{source} is a detector, which takes no --tokenizer or --region-source.")
        model, processor = convert_detector(source, config, labels)
    else:
        settings = {"tokenizer": tokenizer} | ({} if region_source is None else {"region_source": region_source})
        checkpoint = zoo.fetch_checkpoint(source, {})
        model, processor = zoo.load(checkpoint, None, settings, **_answer_settings(checkpoint, labels))
    model.save_pretrained(output)
    processor.save_pretrained(output)
    return model


def convert_detector(
    source: FilePath, config: FilePath | None = None, labels: FilePath | None = None
) -> tuple[VinVLForObjectDetection, VinVLDetectorImageProcessor]:
    """Read an original `.pth` with its yaml and label map.

    Args:
        source: the `.pth` file.
        config: the yaml that it was trained with. The released X152-C4 needs none.
        labels: its label map. By default it is looked for beside the other two files.
    """
    checkpoint = read_detector(source, config, labels)
    with torch.device("meta"):
        model = VinVLForObjectDetection(VinVLDetectorConfig(**checkpoint.settings))
    expected = {key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}
    found = {key: tuple(tensor.shape) for key, tensor in checkpoint.weights.items()}
    if wrong := sorted(key for key in expected | found if expected.get(key) != found.get(key)):
        raise InputError(
            f"{source} does not fit {config or 'the released X152-C4'} in {len(wrong)} tensors: {wrong[0]} is "
            f"{found.get(wrong[0], 'absent')}, not {expected.get(wrong[0], 'absent')}. Pass its own yaml with --config."
        )
    model.load_state_dict(checkpoint.weights, assign=True)
    return model.eval(), VinVLDetectorImageProcessor(**checkpoint.image_settings)


def _answer_settings(checkpoint: Checkpoint, labels: FilePath | None) -> dict[str, Any]:
    source = checkpoint.name
    if checkpoint.task != "vqa":
        if labels is not None:
            raise InputError(f"{source} has no answer head, so it takes no --labels.")
        return {}
    count = len(checkpoint.weights["answer_head.output.bias"])
    named = list((checkpoint.settings.get("id2label") or {}).values())
    has_names = bool(named) and "LABEL_0" not in named
    if labels is None and not has_names:
        raise InputError(f"{source} does not name its {count} answers. Pass their list with --labels.")
    if labels is None:
        return {}
    answers = read_answers(labels)
    if len(answers) != count or (has_names and set(answers) != set(named)):
        raise InputError(f"{labels} lists {len(answers)} answers, which are not the {count} of {source}.")
    return {"id2label": dict(enumerate(answers))}
