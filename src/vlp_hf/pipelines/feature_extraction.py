"""The `feature-extraction` pipeline."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from vlp_hf.errors import InputError
from vlp_hf.modeling.pretrained import is_fusion_model
from vlp_hf.pipelines.inputs import Item, fetched
from vlp_hf.pipelines.matching import MatchingPipeline
from vlp_hf.search.embedders import embedder_for, has_embeddings
from vlp_hf.tasks import TASKS

_PAIR_MODULES = ("text_embeddings.", "visual_embedder.", "encoder.", "modalities.", "pooler.")


class FeatureExtractionPipeline(MatchingPipeline):
    """`pipe(image=, text=)` returns a float32 vector, and for lists of inputs a matrix with a row for each.

    A fusion model embeds pairs. A dual encoder, or a model with a contrastive head, embeds `image` or `text` alone, as
    unit vectors that can be compared with each other.
    """

    fields = ("image", "text")
    gives_vectors = True

    def __init__(self, model: PreTrainedModel, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        if is_fusion_model(model) and model.num_images > 1:
            self.fields = ("images", "text")

    @classmethod
    def model_tasks(cls) -> list[str | None]:
        return [None, *(task for task in TASKS if task != "detection")]

    def require_trained(self, model: PreTrainedModel) -> None:
        """Which weights must be trained depends on what a call asks for."""

    def preprocess(self, items: Sequence[Item], truncation: bool = False, max_length: int | None = None) -> Any:
        kinds = {tuple(field for field in self.fields if self.has_value(item, field)) for item in items}
        if len(kinds) > 1 or kinds == {()}:
            raise InputError("Give every input the same parts: an image and a text, an image alone, or a text alone.")
        (given,) = kinds
        if len(given) == 2:
            self._require_pairs()
            return super().preprocess(items, truncation, max_length)
        if not has_embeddings(self.model):
            raise InputError(f"This model embeds only pairs. Give it {' and '.join(self.fields)}.")
        if max_length is not None:
            raise InputError("max_length is for pairs, and has no effect on a text or an image alone.")
        values = [self.value(item, given[0]) for item in items]
        if given == ("text",) and is_fusion_model(self.model):
            limit = self.processor.max_length_for(self.model.config)
            self.processor.encode_text(values, truncation=truncation, max_length=limit)  # which refuses a longer one
        elif given == ("text",):
            self.require_whole(values, truncation, None)
        return given[0], values

    def forward(self, inputs: Any, **options: Any) -> np.ndarray:
        if not isinstance(inputs, tuple):
            return super().forward(inputs, **options)
        if is_fusion_model(self.model) and not self.model.works_untrained:
            self._require_trained_parts(("contrastive_head.",))
        (field, values), embedder = inputs, embedder_for(self.model, self.processor)
        with self.device_placement():
            vectors = embedder.embed_texts(values) if field == "text" else embedder.embed_images(fetched(values))
        return vectors.float().numpy()

    def _forward(self, inputs: dict[str, Tensor]) -> np.ndarray:
        return self.model.get_pair_features(**inputs).float().cpu().numpy()

    def collect(self, results: Iterable[np.ndarray]) -> np.ndarray:
        return np.array(list(results), np.float32)

    def _require_pairs(self) -> None:
        if not is_fusion_model(self.model):
            raise InputError("A dual encoder embeds an image or a text alone. Give only one of them.")
        idle = [f"{name.removeprefix('model.')}." for name in self.model.idle_modules]
        unused = idle if self.model.task else ["pooler."]
        self._require_trained_parts(tuple(name for name in _PAIR_MODULES if name not in unused))

    def _require_trained_parts(self, parts: tuple[str, ...]) -> None:
        if random := sorted(name for name in self.model.untrained_weights if name.startswith(parts)):
            raise InputError(f"This embedding would come from random weights, such as {random[0]}. Train the model.")
