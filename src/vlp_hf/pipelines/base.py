"""What the pipelines share."""

import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import Pipeline, PreTrainedModel

from vlp_hf import zoo
from vlp_hf.checkpoints import Checkpoint
from vlp_hf.errors import InputError
from vlp_hf.hub.card import Processor
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.modeling.speedups import optimized
from vlp_hf.pipelines.inputs import Item, fetched, items_of
from vlp_hf.utils.progress import progress

# What `transformers.pipeline` passes on after it has used them.
_SPENT_OPTIONS = ("local_files_only", "trust_remote_code")
_TEXT_FIELDS = ("text", "question", "caption", "statement")
_PROCESSOR_PARTS = ("tokenizer", "image_processor", "feature_extractor")
_MPS_LOCK = threading.RLock()  # two threads on MPS can abort the process


class BatchPipeline(Pipeline):
    """Hands whole batches to `preprocess` and `_forward`, whose keyword arguments are the pipeline's options.

    A call takes the `fields` as arguments, one dict of them, or an iterable of such dicts. Any argument may be many
    values, and a single one beside it serves them all. Lists give a list, and other iterables give an iterator.
    """

    fields: tuple[str, ...] = ("image",)  # the image's, then the text's if there is one
    model_task: ClassVar[str]
    ranks_images: ClassVar[bool] = False  # whether a call searches many images for each text
    gives_vectors: ClassVar[bool] = False  # whether a result is an embedding, of any of the fields
    default_batch_size: ClassVar[int] = 8
    more_options: ClassVar[tuple[str, ...]] = ()  # those that `_forward` takes as `**options`

    _load_processor = _load_image_processor = _load_feature_extractor = _load_tokenizer = _load_video_processor = False

    def __init__(self, model: PreTrainedModel, **kwargs: Any) -> None:
        super().__init__(model.eval(), **{name: value for name, value in kwargs.items() if name not in _SPENT_OPTIONS})

    @classmethod
    def load(cls, checkpoint: Checkpoint, processor: Processor | None, **kwargs: Any) -> tuple[PreTrainedModel, Any]:
        """The model with which to build this pipeline, and `processor` or else the checkpoint's own."""
        raise NotImplementedError

    def _sanitize_parameters(self, **options: Any) -> tuple[dict, dict, dict]:
        for_preprocess, for_forward = _options_of(self.preprocess), [*_options_of(self._forward), *self.more_options]
        known = [*for_preprocess, *for_forward]
        if unknown := options.keys() - known:
            raise InputError(
                f"This pipeline takes {', '.join([*self.fields, 'batch_size', *known])}, not {min(unknown)}."
            )
        options = {name: value for name, value in options.items() if value is not None}
        _require_count("top_k", options.get("top_k", 1))
        preprocessing = {name: options.pop(name) for name in for_preprocess if name in options}
        return preprocessing, options, {}

    def keep_answers_only(self) -> None:
        """Leave the runners-up out of each result, unless the pipeline was made with a number of them."""

    def __call__(self, *args: Any, batch_size: int | None = None, num_workers: int | None = None, **kwargs: Any) -> Any:
        if len(args) > len(self.fields):
            raise InputError(f"This pipeline takes {' and '.join(self.fields)}. Give its options by name.")
        given = dict(zip(self.fields, args, strict=False))
        given |= {name: kwargs.pop(name) for name in self.fields if name in kwargs}
        preprocessing, options, _ = self._sanitize_parameters(**kwargs)
        preprocess = partial(self.preprocess, **self._preprocess_params | preprocessing)
        forward = partial(self.forward, **self._forward_params | options)
        size = next(size for size in (batch_size, self._batch_size, self.default_batch_size) if size is not None)
        _require_count("batch_size", size)
        items, many = items_of(given, self.fields[0])
        results = self._run(iter(items), size, self._count_workers(num_workers), preprocess, forward)
        if not many:
            return next(results)
        return self.collect(progress(results, "Predicting", len(items))) if isinstance(items, list) else results

    def collect(self, results: Iterable[Any]) -> Any:
        """The results of a list of inputs."""
        return list(results)

    def _count_workers(self, asked: int | None) -> int:
        # Decoding overlaps an accelerator's work. On a CPU it would only take cores from the model.
        default = 0 if self.device.type in ("cpu", "mps") else 1
        count = next(count for count in (asked, self._num_workers, default) if count is not None)
        _require_count("num_workers", count, least=0)
        return count

    def _run(
        self, items: Iterator[Item], batch_size: int, num_workers: int, preprocess: Callable, forward: Callable
    ) -> Iterator[Any]:
        if self.device.type == "mps":  # VinVL's detector runs in `preprocess`
            preprocess, forward = _in_turns(preprocess), _in_turns(forward)
        batches = iter(lambda: list(islice(items, batch_size)), [])
        for inputs in _map_ahead(preprocess, batches, num_workers) if num_workers else map(preprocess, batches):
            yield from forward(inputs)

    def preprocess(self, items: Sequence[Item]) -> Any:
        return self.columns(items)

    def columns(self, items: Sequence[Item]) -> list[list[Any]]:
        """One list for each of the `fields`."""
        images, *texts = ([self.value(item, name) for item in items] for name in self.fields)
        return [fetched(images), *texts]

    def value(self, item: Item, field: str) -> Any:
        if not self.has_value(item, field):
            raise InputError(f"Each input needs {' and '.join(self.fields)}; one lacks {field}.")
        return next(item[name] for name in _names_of(field) if item.get(name) is not None)

    def has_value(self, item: Item, field: str) -> bool:
        return any(item.get(name) is not None for name in _names_of(field))

    def postprocess(self, model_outputs: Any) -> Any:
        return model_outputs

    def save_pretrained(self, save_directory: str | PathLike[str], **kwargs: Any) -> None:
        # The stock method copies this file into the folder, which then asks for `trust_remote_code`.
        (self.processor or self.image_processor).save_pretrained(save_directory)
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        return self.model.push_to_hub(repo_id, processor=self.processor or self.image_processor, **kwargs)


class FusionPipeline(BatchPipeline):
    """Runs the processor on whole batches, so that sizes may differ and a recurring image is embedded once."""

    objective: ClassVar[str | None] = None  # the pretraining objective whose head can stand in for the task's
    reads_mask: ClassVar[bool] = False
    host_inputs: ClassVar[tuple[str, ...]] = ("attention_mask", "pixel_mask", "region_mask", "image_index")

    def __init__(
        self,
        model: PreTrainedModel,
        processor: Processor | None = None,
        optimize: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        if getattr(model, "task", None) not in self.model_tasks():
            raise InputError(
                f"This pipeline needs a vlp_hf model with a {self.model_task} head, not {type(model).__name__}."
            )
        if part := next((name for name in _PROCESSOR_PARTS if kwargs.get(name) is not None), None):
            raise InputError(f"This pipeline takes no {part} of its own. Pass a processor that holds it.")
        self.require_trained(model)
        if isinstance(processor, str | PathLike):
            processor = zoo.APPROACHES[model.config.model_type].processor_class.from_pretrained(processor)
        if (processor := processor or model.find_processor()) is None:
            raise InputError(f"{model.name_or_path or 'This model'} has no saved processor. Pass processor=.")
        super().__init__(model, processor=processor, **kwargs)
        self.model: PreTrainedModel = optimized(self.model, optimize)
        if processor.region_source is not None:
            processor.region_source.to(self.device)

    def require_trained(self, model: PreTrainedModel) -> None:
        if model.task == "pretraining" and not getattr(model.config, f"{self.objective}_weight"):
            raise InputError(f"This model was pretrained with {self.objective}_weight 0. Fine-tune it first.")
        zoo.require_trained(model)

    @classmethod
    def model_tasks(cls) -> list[str | None]:
        return [cls.model_task, *(["pretraining"] if cls.objective else [])]

    @classmethod
    def from_pretrained(cls, name_or_path: str | PathLike[str], **kwargs: Any) -> FusionPreTrainedModel:
        """Load this pipeline's model. `transformers.pipeline` calls this in place of an Auto class."""
        if kwargs.get("revision") is not None:  # for an adapter, transformers has pinned it to a commit of the base
            kwargs["revision"] = str(kwargs["revision"])
        return cls.load(zoo.fetch_checkpoint(name_or_path, kwargs), None, **kwargs)[0]

    @classmethod
    def load(cls, checkpoint: Checkpoint, processor: Processor | None, **kwargs: Any) -> tuple[PreTrainedModel, Any]:
        own = None
        if processor is None:
            with suppress(OSError, InputError):  # the pipeline reports it, unless it is given another
                own = zoo.load_processor(checkpoint, kwargs)
        head = zoo.task_of(checkpoint)
        model = zoo.load_model(checkpoint, head if head in cls.model_tasks() else cls.model_task, own, **kwargs)
        return model, processor or own

    def preprocess(self, items: Sequence[Item], truncation: bool = False, max_length: int | None = None) -> Any:
        images, texts = self.columns(items)
        return self.encode(images, texts, truncation, max_length)

    def encode(
        self, images: Sequence[Any], texts: str | Sequence[str], truncation: bool = False, max_length: int | None = None
    ) -> Any:
        """Texts are read whole, up to `max_length` tokens if it is given, and otherwise up to the model's positions."""
        config = self.model.config
        return self.processor(
            images,
            texts,
            truncation=truncation,
            max_length=max_length or self.processor.max_length_for(config),
            max_positions=None if max_length else config.max_position_embeddings,
            read_mask=self.reads_mask,
        )

    def forward(self, inputs: Any, **options: Any) -> Any:
        """As in transformers, but the `host_inputs` stay on the CPU, so that a GPU is never asked for a shape."""
        with self.device_placement(), torch.no_grad():
            moved = {name: each if name in self.host_inputs else each.to(self.device) for name, each in inputs.items()}
            return self._forward(moved, **options)

    def _best_labels(self, logits: Tensor, scores: Tensor, top_k: int, key: str) -> list[list[dict[str, Any]]]:
        best = logits.topk(min(top_k, logits.shape[1])).indices  # scores near 1 round to ties; logits do not
        return [
            [{key: self.model.config.id2label[index], "score": score} for index, score in zip(*row, strict=True)]
            for row in zip(best.tolist(), scores.gather(1, best).tolist(), strict=True)
        ]


class RankedAnswers(FusionPipeline):
    """A pipeline whose result lists alternatives, of which the first is the answer."""

    def keep_answers_only(self) -> None:
        self._forward_params.setdefault("top_k", 1)


def _names_of(field: str) -> tuple[str, ...]:
    """A data set's text column serves under any of its names."""
    return (field, *_TEXT_FIELDS) if field in _TEXT_FIELDS else (field,)


def _map_ahead(prepare: Callable[[Any], Any], batches: Iterator[Any], num_workers: int) -> Iterator[Any]:
    """`map`, with the next results being made in threads while this one is used."""
    first = [prepare(batch) for batch in islice(batches, 1)]  # it overlaps nothing, and a new thread costs milliseconds
    with ThreadPoolExecutor(num_workers) as pool:
        pending = deque(pool.submit(prepare, batch) for batch in islice(batches, num_workers))
        yield from first
        for batch in batches:
            pending.append(pool.submit(prepare, batch))
            yield pending.popleft().result()
        yield from (last.result() for last in pending)


def _in_turns(work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def alone(inputs: Any) -> Any:
        with _MPS_LOCK:
            return work(inputs)

    return alone


def _options_of(method: Callable) -> list[str]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]


def _require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
