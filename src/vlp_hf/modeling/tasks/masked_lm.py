"""Predicting masked words."""

from typing import Any

from torch import Tensor, nn

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.heads import token_head
from vlp_hf.modeling.losses import IGNORE, classification_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskModel, TaskOutput

_WORDS, _DECODER = "model.text_embeddings.words.weight", "mlm_head.output.weight"


class WordPredictor(TaskModel):
    """A task model with a vocabulary head."""

    _tied_weights_keys = {_DECODER: _WORDS}

    def add_head(self, config: FusionConfig) -> None:
        self.mlm_head = token_head(config, config.vocab_size)

    @property
    def idle_modules(self) -> tuple[str, ...]:
        return ("model.pooler",)

    def get_output_embeddings(self) -> nn.Module:
        return self.mlm_head[-1]

    def set_output_embeddings(self, decoder: nn.Linear) -> None:
        self.mlm_head.output = decoder

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        never_trained = "match_head.output.weight" in weights and saved_settings.get("mlm_weight") == 0
        if never_trained and (cls.task != "pretraining" or config.mlm_weight):
            for name in [name for name in weights if name.startswith("mlm_head.")]:
                del weights[name]
        if config.tie_word_embeddings:
            weights.pop(_DECODER, None)
        elif saved_settings.get("tie_word_embeddings") and _WORDS in weights:
            weights.setdefault(_DECODER, weights[_WORDS].clone())

    def needed_words(self, pairs: Pairs, labels: Tensor | None) -> Tensor:
        """The text positions `(batch, text)` whose logits are computed: in training, only those with a label."""
        if self.training and labels is not None:
            return labels != IGNORE
        return pairs.visual_tokens.mask.new_ones(pairs.text_shape)

    def predict_words(self, encoded: FusionOutput, needed: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The logits to return, and those `(labelled, vocabulary)` that a loss reads."""
        text = encoded.last_hidden_state[:, : needed.shape[1]]
        if self.training and labels is not None:
            logits = self.mlm_head(text[needed])
            return logits, logits
        logits = self.mlm_head(text)
        return logits, logits if labels is None else logits[labels != IGNORE]


class ForMaskedLM(WordPredictor):
    """Masked language modelling.

    `labels` `(batch, text)` hold the hidden tokens and -100 elsewhere. `logits` are `(batch, text, vocabulary)`; in
    training mode with labels they are `(labelled, vocabulary)`, as no others are computed.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "masked_lm", tokenizer=tokenizer, num_hidden_layers=1)
        >>> inputs = processor(torch.rand(3, 64, 64), "a [MASK] cat", read_mask=True)
        >>> model(**inputs).logits.shape == (1, 5, len(tokenizer))
        True
    """

    task = "masked_lm"

    def forward_head(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        needed = self.needed_words(pairs, labels)
        encoded = self.model(**pairs.arguments, needed=needed)
        logits, labelled = self.predict_words(encoded, needed, labels)
        loss = None if labels is None else classification_loss(labelled, labels[labels != IGNORE], pairs.smoothing)
        return TaskOutput.of(encoded, logits, loss)
