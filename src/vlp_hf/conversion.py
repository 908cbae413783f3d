"""Foreign checkpoints to folders of ours."""

from pathlib import Path
from typing import Any

from vlp_hf import zoo
from vlp_hf.checkpoints import open_checkpoint
from vlp_hf.checkpoints.answers import read_answers
from vlp_hf.checkpoints.detector import FilePath
from vlp_hf.detection import convert_detector
from vlp_hf.errors import InputError
from vlp_hf.writing import require_empty


def convert(
    source: FilePath,
    output: FilePath,
    config: FilePath | None = None,
    labels: FilePath | None = None,
    tokenizer: FilePath | None = None,
    region_source: FilePath | None = None,
) -> Any:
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
        model, processor = zoo.load(source, None, settings, **_answer_settings(source, labels))
    model.save_pretrained(output)
    processor.save_pretrained(output)
    return model


def _answer_settings(source: FilePath, labels: FilePath | None) -> dict[str, Any]:
    checkpoint = open_checkpoint(source)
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
