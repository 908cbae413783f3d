"""Judging a statement about several images, as in NLVR2."""

from torch import Tensor

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.losses import classification_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.classification import MultiImageClassifier


class ForVisualReasoning(MultiImageClassifier):
    """Classifies a statement about `config.num_images` images as true or false, with the papers' head.

    `logits` are `(batch, 2)`; in `labels` `(batch,)`, 1 means true.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "reasoning", tokenizer=tokenizer, num_hidden_layers=1)
        >>> left, right = torch.rand(2, 3, 64, 64)
        >>> model(**processor([[left, right]], "a red cat")).logits.shape
        torch.Size([1, 2])
    """

    task = "reasoning"
    label_heads = ("reasoning_head",)
    count_setting = "num_images"

    def add_head(self, config: FusionConfig) -> None:
        if config.id2label == {0: "LABEL_0", 1: "LABEL_1"}:
            config.id2label, config.label2id = {0: "False", 1: "True"}, {"False": 0, "True": 1}
        self.reasoning_head = self.make_classifier(config.reasoning_hidden_scale, config.num_images)

    def forward_head(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        encoded, features = self.forward_features(pairs)
        logits = self.reasoning_head(features)
        loss = None if labels is None else classification_loss(logits, labels, pairs.smoothing)
        return TaskOutput.of(encoded, logits, loss)
