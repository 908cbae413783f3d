"""A model card's text, from a model and its history."""

import re
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCardData
from transformers import BaseImageProcessor, PreTrainedModel, ProcessorMixin

from vlp_hf.hub.history import Event, history_of, is_hub_id
from vlp_hf.tasks import TASKS, Task

THIS_FOLDER = "."

type Processor = ProcessorMixin | BaseImageProcessor  # a detector has the second


def card_text(
    model: PreTrainedModel, processor: Processor | None = None, name: str = THIS_FOLDER, tags: list[str] | None = None
) -> str:
    """The card of `model`, as it is loaded by `name`. `processor` is None where it is not known."""
    history = history_of(model.config)
    task = TASKS.get(model.task)  # None without a head
    training = next((event for event in reversed(history) if event["kind"] == "trained"), Event())
    if training.get("task") != model.task:  # its results are another head's
        training = Event()
    title = type(model).__name__ if name == THIS_FOLDER else name.rpartition("/")[2]
    metadata = _metadata(history, training, task.hub_tag if task else "other", name, title)
    own_tags = [
        "vlp_hf",
        model.config.model_type,
        task.example[0] if task else "",
        *(metadata.tags or ()),
        *(tags or ()),
    ]
    metadata.tags = list(dict.fromkeys(filter(None, own_tags)))
    sections = {
        "Use": _use(model, processor, task, name),
        "Where the weights came from": _bullets(_origins(history)),
        "Results": _results(training),
        "Recipe": _recipe(training),
        "Limits": _bullets(_limits(model, processor, task, metadata.license)),
    }
    purpose = task.purpose if task else "without a head"
    summary = f"A {_code(type(model).__name__)} {purpose}, with {model.num_parameters():,} parameters."
    body = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return "\n\n".join([f"---\n{metadata.to_yaml()}\n---", f"# {title}", summary, *body]) + "\n"


def _metadata(history: list[Event], training: Event, hub_tag: str, name: str, title: str) -> ModelCardData:
    sources = [event for event in history if "source" in event and event["source"] != name]
    whole = [event for event in sources if event["kind"] == "loaded" and is_hub_id(event["source"])]
    parents = whole[-1:] or sources
    licenses = {event.get("license") for event in parents}
    datasets = [each for event in history for each in event.get("datasets", ())]
    data = training.get("evaluated_on", {})
    data_name = data.get("name", "unnamed")
    data_id = data_name if is_hub_id(data_name) else re.sub(r"[^\w.-]", "-", data_name, flags=re.ASCII)
    results = [
        EvalResult(hub_tag, data_id, data_name, metric, value, dataset_split=data.get("split"))
        for metric, value in training.get("results", {}).items()
    ]
    known: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": hub_tag,
        "base_model": [event["source"] for event in parents if is_hub_id(event["source"])] or None,
        "license": licenses.pop() if len(licenses) == 1 else None,
        "datasets": list(dict.fromkeys(filter(is_hub_id, datasets))) or None,
        "model_name": title,
        "eval_results": results or None,
    }
    return ModelCardData(**known | training.get("metadata", {}))


def _use(model: PreTrainedModel, processor: Processor | None, task: Task | None, name: str) -> str:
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
    if task and not model.untrained_weights and not untrained_objective:
        pipeline, arguments = task.example
        if model.num_images > 1:
            arguments = arguments.replace("image", f"[image] * {model.num_images}", 1)
        lines += [f'pipe = vlp_hf.pipeline("{pipeline}", model=name)', f"print(pipe({arguments}))"]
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


def _limits(model: PreTrainedModel, processor: Processor | None, task: Task | None, license: str | None) -> list[str]:
    untrained = sorted({key.partition(".")[0] for key in model.untrained_weights})
    limits = [
        f"These parts are still random, so train it first: {', '.join(map(_code, untrained))}." if untrained else "",
        task.limit if task else "",
        f"Texts are cut to {processor.max_length} tokens." if isinstance(processor, ProcessorMixin) else "",
        "It has no region source, so it reads only extracted regions." if _lacks_region_source(processor) else "",
        "It reflects its training data, biases included. Measure it on your own data before you rely on it.",
        "The terms of the data and weights that it came from apply." + ("" if license else " No licence is on record."),
    ]
    return list(filter(None, limits))


def _lacks_region_source(processor: Processor | None) -> bool:
    return isinstance(processor, ProcessorMixin) and processor.reads_regions and processor.region_source is None


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _code(text: str) -> str:
    """A code span, in which no user's text can become markup or leave a table's cell."""
    return "`" + re.sub(r"[`|\s]+", " ", str(text)).strip() + "`"


def _fenced(language: str, code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"
