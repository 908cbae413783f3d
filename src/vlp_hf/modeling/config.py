"""The settings that every approach shares."""

from os import PathLike
from typing import Any, Literal, cast

from transformers import PreTrainedConfig

from vlp_hf.checkpoints import is_foreign, open_checkpoint, split_hub_options
from vlp_hf.checkpoints.dual_encoders import DualEncoderConfig
from vlp_hf.errors import InputError, require_format

FORMAT_VERSION = 1


class FusionConfig(PreTrainedConfig):
    """Settings of the encoder, heads and objectives. Each approach overrides the defaults with its paper's."""

    format_version: int = FORMAT_VERSION

    # Text
    vocab_size: int = 30522
    type_vocab_size: int = 2
    max_position_embeddings: int = 512
    pad_token_id: int | None = 0
    bos_token_id: int = 101
    eos_token_id: int = 102
    mask_token_id: int = 103

    # Encoder
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    pre_norm: bool = False  # normalise before each branch and once at the end, as ViT does
    layer_scale: bool = False
    layer_norm_eps: float = 1e-12  # in the blocks and the final norm
    text_layer_norm_eps: float = 1e-12  # in the text embeddings and prediction heads
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    activation_dropout_prob: float = 0.0
    modality_type_vocab_size: int = 0  # one row for the text and one per image; 0 for no table
    initializer_range: float = 0.02
    pack_tokens: bool = True  # False runs the same layers on padded tokens
    merge_ratio: float = 0.0  # at inference, the share of visual tokens merged into others at each of three depths
    visual_drop_ratio: float = 0.0  # in training, the share of visual tokens left out at random

    # Pretrained networks that tie words to pictures
    dual_encoder_config: dict[str, Any] | None = None  # written by `from_encoder(..., dual_encoder=)`
    feature_dropout_prob: float = 0.3  # on their features

    # Pretraining. A weight of 0 switches an objective off.
    mlm_weight: float = 1.0
    match_weight: float = 1.0
    alignment_weight: float = 0.0
    patch_weight: float = 0.0
    shared_pass: bool = True  # False gives each objective its own uncorrupted view of the pair
    mlm_on_mismatches: bool = False  # in a shared pass, also score the masked words of false pairs
    num_match_classes: int = 2
    max_visual_tokens: int | None = None  # a random sample of this many, in pretraining only
    tie_word_embeddings: bool = True

    # Classifiers. A hidden scale of 0 gives one linear layer.
    fusion: Literal["joint", "late", "text_only"] = "joint"  # the last two are controls, for studies
    answer_hidden_scale: int = 2
    reasoning_hidden_scale: int = 2
    classifier_act: str = "gelu"
    classifier_norm: Literal["before_act", "after_act", "none"] = "before_act"
    classifier_norm_eps: float = 1e-5
    classifier_dropout: float = 0.0
    answer_loss: Literal["sigmoid", "softmax"] = "sigmoid"
    answers_by_name: bool = False  # whether the VQA head reads its answers' names
    num_images: int = 2  # in reasoning

    # Classification
    images_per_text: int = 1
    class_weights: list[float] | None = None  # in the loss; with several labels a row, each weighs its positives
    target_mean: float = 0.0  # in regression, the head learns targets less this, and over `target_std`
    target_std: float = 1.0

    # Retrieval
    num_rank_classes: int = 1  # 1 scores candidates against one another; 2 classifies each pair
    num_negatives: int = 15
    num_hard_negatives: int | None = None  # learn only from this many top-scoring negatives
    num_ranked_pairs: int | None = None  # of a contrastive batch, how many pairs the rank head learns from

    # The contrastive objective, in pretraining and retrieval
    contrastive_weight: float = 0.0
    embedding_size: int = 256
    temperature: float = 0.07
    hard_negative_steps: int | None = 2000  # steps over which its negatives go from random to hard; None for never
    rerank_weight: float = 0.5  # the fusion score's share in two-stage search

    # Captioning
    max_caption_length: int = 40  # the position at which tags start
    max_generation_length: int = 20
    label_smoothing: float = 0.1
    drop_worst_ratio: float = 0.2
    drop_worst_after: int = 20000

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        require_format("This checkpoint", self.format_version, FORMAT_VERSION)

    @classmethod
    def get_config_dict(cls, pretrained_model_name_or_path: str | PathLike[str], **kwargs: Any) -> tuple[dict, dict]:
        hub_options, others = split_hub_options(kwargs)
        if not is_foreign(pretrained_model_name_or_path, **hub_options):
            return super().get_config_dict(pretrained_model_name_or_path, **kwargs)
        checkpoint = open_checkpoint(pretrained_model_name_or_path, **hub_options)
        return checkpoint.settings | {"model_type": checkpoint.model_type}, others

    @property
    def match_label(self) -> int:
        """The class of a true pair: 1 of two, or 0 of three (1 = text polluted, 2 = tags or answer polluted)."""
        return 1 if self.num_match_classes == 2 else 0

    @property
    def has_patches(self) -> bool:
        """Whether visual tokens are squares of pixels, which can be masked and predicted."""
        return False

    @property
    def dual_encoder(self) -> DualEncoderConfig | None:
        return cast(DualEncoderConfig | None, self.dual_encoder_config)

    @property
    def aligned_sizes(self) -> tuple[int, ...]:
        """The widths of the parts of a visual token's aligned features, one for each network that ties it to words."""
        return (self.dual_encoder["embedding_size"],) if self.dual_encoder else ()

    def check(self) -> None:
        """Refuse settings from which no model can be built."""
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size {self.hidden_size} must be a multiple of num_attention_heads {self.num_attention_heads}."
            )
        if self.patch_weight and not self.has_patches:
            raise InputError(f"{self.model_type} has no patches to predict. Set patch_weight to 0.")
        if not (0 <= self.merge_ratio <= 0.5 and 0 <= self.visual_drop_ratio < 1):
            raise InputError(
                "merge_ratio must be from 0 to 0.5, and visual_drop_ratio at least 0 and below 1; "
                f"got {self.merge_ratio} and {self.visual_drop_ratio}."
            )
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")


_CHOICES = {
    "answer_loss": ("sigmoid", "softmax"),
    "classifier_norm": ("before_act", "after_act", "none"),
    "fusion": ("joint", "late", "text_only"),
    "num_match_classes": (2, 3),
    "num_rank_classes": (1, 2),
}
