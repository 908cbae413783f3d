"""What the heads that classify a pair share: one vector for it, with fusion or, for the controls, without."""

from typing import Any

from torch import Tensor, nn

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.contrastive import ContrastiveHead
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import classifier
from vlp_hf.modeling.packing import take_rows
from vlp_hf.modeling.tasks.base import Pairs, TaskModel


class PairClassifier(TaskModel):
    """Reads the pooled output. With `config.fusion` "late" it reads the product of the text's and the image's
    contrastive embeddings, as a CLIP-style model would, and with "text_only" the text's alone.
    """

    def make_classifier(self, hidden_scale: int, num_inputs: int = 1) -> nn.Module:
        config = self.config
        self.contrastive_head = None if config.fusion == "joint" else ContrastiveHead(config)
        return classifier(config, config.num_labels, hidden_scale, self.summary_size * num_inputs)

    @property
    def summary_size(self) -> int:
        return self.config.hidden_size if self.config.fusion == "joint" else self.config.embedding_size

    @property
    def idle_modules(self) -> tuple[str, ...]:
        blind = ("model.visual_embedder", "contrastive_head.image_projection")
        return {"joint": (), "late": ("model.pooler",), "text_only": ("model.pooler", *blind)}[self.config.fusion]

    def forward_features(self, pairs: Pairs) -> tuple[FusionOutput | None, Tensor]:
        return self.summarize(pairs)

    def summarize(self, pairs: Pairs, **options: Any) -> tuple[FusionOutput | None, Tensor]:
        """The joint encoding, if there is one, and a vector `(batch, width)` for each pair."""
        if self.contrastive_head is None:
            encoded = self.encode_first_token(pairs, **options)
            return encoded, encoded.pooler_output
        if pairs.input_ids is None or pairs.attention_mask is None:
            raise InputError("A model without joint fusion needs input_ids and attention_mask.")
        mask, unit_variance = pairs.attention_mask.to(pairs.input_ids.device), self.config.embedding_size**0.5
        if pairs.token_type_ids is not None:
            mask = mask * (pairs.token_type_ids == 0)  # tags tell of the image
        vectors = self.contrastive_head.embed_texts(self.model, pairs.input_ids, mask) * unit_variance
        if self.config.fusion == "late":
            images = self.contrastive_head.embed_images(self.model, pairs.visual_tokens)
            vectors = vectors * take_rows(images, pairs.image_index) * unit_variance
        return None, vectors.to(self.dtype)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """A head that was trained on another kind of summary starts afresh."""
        if saved_settings.get("fusion", "joint") != config.fusion:
            for name in [name for name in weights if name.startswith(cls.label_heads)]:
                del weights[name]
