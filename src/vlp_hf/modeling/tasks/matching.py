"""What pretraining and retrieval share: the optional contrastive head."""

from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.contrastive import Contrast, ContrastiveHead, EmbeddingHead
from vlp_hf.modeling.embeddings import VisualTokens
from vlp_hf.modeling.tasks.base import Pairs, TaskModel


class Matcher(TaskModel):
    """A task model that, with a `contrastive_weight`, can also embed texts and images apart."""

    head_inputs = ("caption_ids", "caption_mask", "image_keys", "tag_ids", "tag_mask", "tower_ids")

    def add_contrastive_head(self, config: FusionConfig) -> None:
        self.contrastive_head: EmbeddingHead | None = ContrastiveHead(config) if config.contrastive_weight else None

    def get_text_features(self, input_ids: Tensor, attention_mask: Tensor, tower_ids: Tensor | None = None) -> Tensor:
        """Unit vectors `(texts, embedding)`, from what `processor.encode_text(...)` gives under these names."""
        return self._embedder().embed_texts(self.model, input_ids, attention_mask, tower_ids)

    def get_image_features(
        self, visual_tokens: VisualTokens, tag_ids: Tensor | None = None, tag_mask: Tensor | None = None
    ) -> Tensor:
        """Unit vectors `(images, embedding)`, from `model.embed_images(...)` and `processor.encode_tags(...)`."""
        return self._embedder().embed_images(self.model, visual_tokens, tag_ids, tag_mask)

    def contrast(self, pairs: Pairs, inputs: dict[str, Tensor]) -> Contrast | None:
        """The contrastive objective, if it is switched on and the collator has sent its `inputs`."""
        if self.contrastive_head is None or "image_keys" not in inputs:
            return None
        contrast = self.contrastive_head(self.model, pairs.visual_tokens, pairs.image_index, **inputs)
        if self.training and pairs.loss_options.ends_step:
            self.contrastive_head.num_steps += 1
        return contrast

    def _embedder(self) -> EmbeddingHead:
        if self.contrastive_head is None:
            raise InputError("This model was trained without the contrastive objective, so it has no embeddings.")
        return self.contrastive_head
