"""The `image-text-matching` pipeline, and what it shares with retrieval."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from torch import Tensor
from transformers import AutoProcessor, PreTrainedModel

from vlp_hf import zoo
from vlp_hf.errors import InputError
from vlp_hf.hub.card import Processor
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.pipelines.base import BatchPipeline, FusionPipeline
from vlp_hf.pipelines.inputs import Item
from vlp_hf.processing.images import image_key
from vlp_hf.search.embedders import ClipEmbedder


class MatchingPipeline(FusionPipeline):
    """Takes a fusion model with a head that scores pairs, or a dual encoder such as SigLIP."""

    model_task = "retrieval"

    def __init__(self, model: PreTrainedModel, processor: Processor | None = None, **kwargs: Any) -> None:
        if is_fusion_model(model) or zoo.task_of(model) != "retrieval":
            super().__init__(model, processor, **kwargs)
            return
        if kwargs.pop("optimize", None):
            raise InputError("optimize speeds up fusion models only. For a dual encoder, try dtype='bfloat16'.")
        if processor is None and not model.name_or_path:
            raise InputError("This model has no saved processor. Pass processor=.")
        if processor is None or isinstance(processor, str | PathLike):
            processor = AutoProcessor.from_pretrained(
                processor or model.name_or_path, **getattr(model, "hub_options", {})
            )
        BatchPipeline.__init__(self, model, processor=processor, **kwargs)

    def require_whole(self, texts: Sequence[str], truncation: bool, max_length: int | None) -> None:
        """Refuse a text that a dual encoder would cut."""
        if max_length is not None:
            raise InputError("A dual encoder reads texts of one fixed length, so it takes no max_length.")
        limit = self.model.config.get_text_config().max_position_embeddings
        longest = max(map(len, self.processor.tokenizer(texts, split_special_tokens=True, verbose=False)["input_ids"]))
        if longest > limit and not truncation:
            raise InputError(f"A text has {longest} tokens, and does not fit in {limit}. Pass truncation=True.")


class ImageTextMatchingPipeline(MatchingPipeline):
    """`pipe(image=, text=)` returns `{"score"}`: from 0 to 1, how well the text fits the image."""

    objective = "match"
    fields = ("image", "text")

    def preprocess(self, items: Sequence[Item], truncation: bool = False, max_length: int | None = None) -> Any:
        if is_fusion_model(self.model):
            return super().preprocess(items, truncation, max_length)
        images, texts = self.columns(items)
        self.require_whole(texts, truncation, max_length)
        return images, texts

    def forward(self, inputs: Any, **options: Any) -> Any:
        if is_fusion_model(self.model):
            return super().forward(inputs, **options)
        with self.device_placement():
            return self._compare_embeddings(*inputs)

    def _forward(self, inputs: dict[str, Tensor]) -> list[dict[str, float]]:
        outputs = self.model(**inputs)
        if self.model.task == "pretraining":
            scores = outputs.match_logits.float().softmax(-1)[:, self.model.config.match_label]
        else:
            scores = self.model.match_probabilities(outputs.logits)
        return [{"score": score} for score in scores.tolist()]

    def _compare_embeddings(self, images: list[Any], texts: list[str]) -> list[dict[str, float]]:
        """An image that recurs is embedded once."""
        embedder, keys = ClipEmbedder(self.model, self.processor), list(map(image_key, images))
        distinct = dict(zip(keys, images, strict=True))
        of_key = dict(zip(distinct, embedder.embed_images(list(distinct.values())), strict=True))
        cosines = [of_key[key] @ text for key, text in zip(keys, embedder.embed_texts(texts), strict=True)]
        scale = embedder.calibration
        return [{"score": scale.match_probabilities(scale.logits(cosine)).item()} for cosine in cosines]
