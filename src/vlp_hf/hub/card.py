"""A model card's text, from a model and its history."""

import re
from typing import Any, NamedTuple

import yaml
from huggingface_hub import EvalResult, ModelCardData

from vlp_hf.hub.history import Event, history_of, is_hub_id

THIS_FOLDER = "."


class _Task(NamedTuple):
    purpose: str
    tag: str  # the Hub offers `transformers.pipeline(tag)`, so it is "other" where that fails
    pipeline: str = ""
    arguments: str = ""
    limit: str = ""


_MASKED = 'image, "a photo of a [MASK]"'
_TASKS = {
    None: _Task("without a head", "other"),
    "pretraining": _Task("with its pretraining heads", "other", "visual-fill-mask", _MASKED),
    "masked_lm": _Task("for filling in masked words", "other", "visual-fill-mask", _MASKED),
    "vqa": _Task(
        "for visual question answering",
        "visual-question-answering",
        "visual-question-answering",
        'image, "what color is it?"',
        "It chooses among a fixed list of answers, and gives one of them even where none fits.",
    ),
    "reasoning": _Task(
        "for judging statements about several images",
        "other",
        "visual-reasoning",
        '[image] * pipe.model.config.num_images, "the images are alike"',
    ),
    "retrieval": _Task(
        "for image-text retrieval",
        "other",
        "image-text-matching",
        'image, ["something red", "something blue"]',
        "Its scores rank pairs, and are not calibrated probabilities.",
    ),
    "captioning": _Task(
        "for image captioning",
        "other",
        "image-captioning",
        "image",
        "A caption may name things that the image does not show.",
    ),
    "detection": _Task(
        "for object detection and region features",
        "object-detection",
        "region-features",
        "image",
        "It finds only the classes that its config lists.",
    ),
}


def card_text(model: Any, processor: Any = None, name: str = THIS_FOLDER, tags: list[str] | None = None) -> str:
    """The card of `model`, as it is loaded by `name`. `processor` is None where it is not known."""
    history, task = history_of(model.config), _TASKS[model.task]
    training = next((event for event in reversed(history) if event["kind"] == "trained"), Event())
    if training.get("task") != model.task:  # its results are another head's
        training = Event()
    title = type(model).__name__ if name == THIS_FOLDER else name.rpartition("/")[2]
    metadata = _metadata(history, training, task, name, title)
    own_tags = ["vlp_hf", model.config.model_type, task.pipeline, *(metadata.tags or ()), *(tags or ())]
    metadata.tags = list(dict.fromkeys(filter(None, own_tags)))
    sections = {
        "Use": _use(model, processor, task, name),
        "Where the weights came from": _bullets(_origins(history)),
        "Results": _results(training),
        "Recipe": _recipe(training),
        "Limits": _bullets(_limits(model, processor, task, metadata.license)),
    }
    summary = f"A {_code(type(model).__name__)} {task.purpose}, with {model.num_parameters():,} parameters."
    body = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return "\n\n".join([f"---\n{metadata.to_yaml()}\n---", f"# {title}", summary, *body]) + "\n"


def _metadata(history: list[Event], training: Event, task: _Task, name: str, title: str) -> ModelCardData:
    sources = [event for event in history if "source" in event and event["source"] != name]
    whole = [event for event in sources if event["kind"] == "loaded" and is_hub_id(event["source"])]
    parents = whole[-1:] or sources
    licenses = {event.get("license") for event in parents}
    datasets = [each for event in history for each in event.get("datasets", ())]
    data = training.get("evaluated_on", {})
    data_name = data.get("name", "unnamed")
    data_id = data_name if is_hub_id(data_name) else re.sub(r"[^\w.-]", "-", data_name, flags=re.ASCII)
    results = [
        EvalResult(task.tag, data_id, data_name, metric, value, dataset_split=data.get("split"))
        for metric, value in training.get("results", {}).items()
    ]
    known: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": task.tag,
        "base_model": [event["source"] for event in parents if is_hub_id(event["source"])] or None,
        "license": licenses.pop() if len(licenses) == 1 else None,
        "datasets": list(dict.fromkeys(filter(is_hub_id, datasets))) or None,
        "model_name": title,
        "eval_results": results or None,
    }
    return ModelCardData(**known | training.get("metadata", {}))


def _use(model: Any, processor: Any, task: _Task, name: str) -> str:
    place = f"{name!r}" if name != THIS_FOLDER else f"{name!r}  # this folder"
    lines = ["import vlp_hf", "", f"name = {place}"]
    if _lacks_region_source(processor):
        lines.insert(0, "import numpy as np")
        size = model.config.region_feature_size
        lines.append(f'image = {{"features": np.ones((10, {size})), "labels": ["dog"]}}  # extracted regions')
    else:
        lines.insert(1, "from PIL import Image")
        lines.append('image = Image.new("RGB", (224, 224), "red")  # or a photo\'s path')
    untrained_objective = model.task == "pretraining" and not model.config.mlm_weight
    if task.pipeline and not model.untrained_weights and not untrained_objective:
        lines += [f'pipe = vlp_hf.pipeline("{task.pipeline}", model=name)', f"print(pipe({task.arguments}))"]
    else:
        lines += [
            "model, processor = vlp_hf.load(name)",
            'print(model.base_model(**processor(image, "something red")).pooler_output)',
        ]
    install = "The package vlp_hf is not on PyPI. In a clone of its repository, run `pip install .`"
    auto = "Once it is installed, transformers' Auto classes also load this model, with `trust_remote_code=True`."
    return "\n\n".join([install, _fenced("python", "\n".join(lines)), auto])


def _origins(history: list[Event]) -> list[str]:
    def sentence(event: Event) -> str:
        if "source" in event:
            verb = "Loaded" if event["kind"] == "loaded" else "Started in part"
            license = f", whose licence is {_code(event['license'])}" if "license" in event else ""
            return f"{verb} from {_code(event['source'])}{license}."
        if "steps" not in event:
            return "Put in training mode by code that left no record of its data or steps."
        data = f" on {', '.join(map(_code, event['datasets']))}" if event.get("datasets") else ""
        return f"Trained for {_code(event['task'])}{data}, for {event['steps']:,} steps."

    start = [] if history and "source" in history[0] else ["Started from random weights."]
    end = [] if any(event["kind"] == "trained" for event in history) else ["No training with vlp_hf is on record."]
    return [*start, *(sentence(event) for event in history if event.get("steps") != 0), *end]


def _results(training: Event) -> str:
    if not training.get("results"):
        return ""
    data = ", ".join(map(_code, training.get("evaluated_on", {}).values())) or "the Trainer's evaluation set"
    rows = (f"| {_code(metric)} | {value:.4f} |" for metric, value in training["results"].items())
    return "\n".join([f"Measured with these weights on {data}.", "", "| Metric | Value |", "|---|---|", *rows])


def _recipe(training: Event) -> str:
    if not training.get("recipe"):
        return ""
    settings = yaml.safe_dump(training["recipe"], sort_keys=False, default_flow_style=None, allow_unicode=True)
    return f"Local paths are cut to their last part.\n\n{_fenced('yaml', settings.rstrip())}"


def _limits(model: Any, processor: Any, task: _Task, license: str | None) -> list[str]:
    untrained = sorted({key.partition(".")[0] for key in model.untrained_weights})
    limits = [
        f"These parts are still random, so train it first: {', '.join(map(_code, untrained))}." if untrained else "",
        task.limit,
        f"Texts are cut to {processor.max_length} tokens." if hasattr(processor, "max_length") else "",
        "It has no region source, so it reads only extracted regions." if _lacks_region_source(processor) else "",
        "It reflects its training data, biases included. Measure it on your own data before you rely on it.",
        "The terms of the data and weights that it came from apply." + ("" if license else " No licence is on record."),
    ]
    return list(filter(None, limits))


def _lacks_region_source(processor: Any) -> bool:
    return getattr(processor, "region_source", True) is None


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _code(text: str) -> str:
    """A code span, in which no user's text can become markup or leave a table's cell."""
    return "`" + re.sub(r"[`|\s]+", " ", str(text)).strip() + "`"


def _fenced(language: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"
