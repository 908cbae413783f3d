"""What the fusion models' pipelines share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from typing import Any, ClassVar

from transformers import Pipeline

from vlp_hf import zoo
from vlp_hf.errors import InputError
from vlp_hf.modeling.pretrained import FusionPreTrainedModel
from vlp_hf.processing.processor import FusionProcessor

Item = Mapping[str, Any]


class FusionPipeline(Pipeline):
    """Runs the processor on whole batches, so that sizes may differ and a recurring image is embedded once.

    A call takes the `fields` as arguments, one dict of them, or an iterable of such dicts. A list gives a list, and
    any other iterable gives an iterator.
    """

    model_task: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]  # the image's, then the text's if there is one
    default_batch_size: ClassVar[int] = 8

    _load_processor = True
    _load_image_processor = _load_feature_extractor = _load_tokenizer = _load_video_processor = False

    def __init__(self, model: Any, processor: Any = None, **kwargs: Any) -> None:
        if getattr(model, "task", None) != self.model_task:
            raise InputError(
                f"This pipeline needs a vlp_hf model with a {self.model_task} head, not {type(model).__name__}."
            )
        zoo.require_trained(model)
        if not isinstance(processor, FusionProcessor):
            if not model.name_or_path:
                raise InputError("A model that was never saved needs its processor: pass processor=.")
            processor = zoo.APPROACHES[model.config.model_type].processor_class.from_pretrained(model.name_or_path)
        super().__init__(model.eval(), processor=processor, **kwargs)

    @classmethod
    def from_pretrained(cls, name_or_path: str | PathLike[str], **kwargs: Any) -> FusionPreTrainedModel:
        """Load this pipeline's model. `transformers.pipeline` calls this in place of an Auto class."""
        return zoo.load_model(name_or_path, cls.model_task, **kwargs)

    def __call__(self, *args: Any, batch_size: int | None = None, num_workers: int | None = None, **kwargs: Any) -> Any:
        given = dict(zip(self.fields, args, strict=False))
        given |= {name: kwargs.pop(name) for name in self.fields if name in kwargs}
        items, many = self._items(given)
        size = batch_size or self._batch_size or self.default_batch_size
        results = self._run(iter(items), size, self._forward_params | self._sanitize_parameters(**kwargs)[1])
        return next(results) if not many else list(results) if isinstance(items, list | tuple) else results

    def _items(self, given: dict[str, Any]) -> tuple[Iterable[Item], bool]:
        """The items of a call, and whether the caller asked about many."""
        image_field = self.fields[0]
        if given.keys() != {image_field}:
            lists = {name: value for name, value in given.items() if isinstance(value, list | tuple)}
            if len({len(value) for value in lists.values()}) > 1:
                raise InputError(
                    f"Got lists of unequal lengths: { {name: len(value) for name, value in lists.items()} }."
                )
            rows = zip(*lists.values(), strict=True)
            return ([given | dict(zip(lists, row, strict=True)) for row in rows], True) if lists else ([given], False)

        def as_item(value: Any) -> Item:
            return value if isinstance(value, Mapping) and image_field in value else {image_field: value}

        only = given[image_field]
        if isinstance(only, list | tuple):
            return [as_item(value) for value in only], True
        if isinstance(only, Iterable) and not isinstance(only, str | bytes | Mapping) and not hasattr(only, "ndim"):
            return map(as_item, only), True
        return [as_item(only)], False

    def _run(self, items: Iterator[Item], batch_size: int, options: dict[str, Any]) -> Iterator[Any]:
        while batch := list(islice(items, batch_size)):
            yield from self.forward(self.preprocess(batch), **options)

    def preprocess(self, items: Sequence[Item]) -> Any:
        for item in items:
            if missing := [name for name in self.fields if item.get(name) is None]:
                raise InputError(f"Each input needs {' and '.join(self.fields)}; one lacks {missing[0]}.")
        max_length = min(self.processor.max_length, self.model.config.max_position_embeddings)
        return self.processor(*([item[name] for item in items] for name in self.fields), max_length=max_length)

    def postprocess(self, model_outputs: Any) -> Any:
        return model_outputs

    def save_pretrained(self, save_directory: str | PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
