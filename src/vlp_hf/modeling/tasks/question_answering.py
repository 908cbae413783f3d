"""Visual question answering as classification over a fixed list of answers."""

from dataclasses import replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from vlp_hf.errors import InputError
from vlp_hf.modeling.answer_names import AnswerNames
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.losses import answer_loss
from vlp_hf.modeling.packing import to_device_of
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.classifying import PairClassifier

_LOSS_OF_PROBLEM: dict[str, Literal["sigmoid", "softmax"]] = {
    "single_label_classification": "softmax",
    "multi_label_classification": "sigmoid",
}
_PROMPT = "a photo of a {}"


class ForQuestionAnswering(PairClassifier):
    """VQA and GQA. `config.id2label` names the answers.

    `logits` are `(batch, answers)`. `labels` are soft scores of that shape, or answer ids `(batch,)`.
    With `config.answers_by_name`, the head also reads the names, once the model is paired with its processor.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "vqa", tokenizer=tokenizer, num_hidden_layers=1, num_labels=3)
        >>> model(**processor(torch.rand(3, 64, 64), "a cat")).logits.shape
        torch.Size([1, 3])
    """

    task = "vqa"
    label_heads = ("answer_head", "answer_names")
    problem_types = tuple(_LOSS_OF_PROBLEM)
    _has_read_names = False

    def add_head(self, config: FusionConfig) -> None:
        if config.problem_type is not None:  # kept in one field, so that the two cannot disagree later
            config.answer_loss, config.problem_type = _LOSS_OF_PROBLEM[config.problem_type], None
        self.answer_head = self.make_classifier(config.answer_hidden_scale)
        self.answer_names = AnswerNames(config, self.summary_size) if config.answers_by_name else None

    @property
    def idle_modules(self) -> tuple[str, ...]:
        return (*super().idle_modules, "model.pooler") if self.config.answers_by_name else super().idle_modules

    def pair_with(self, processor: Any) -> Self:
        if self.answer_names is not None and processor is not None and not self.answer_names.words.any():
            self._read_names(self.answer_names, processor)
        return super().pair_with(processor)

    def forward_head(self, pairs: Pairs, labels: Tensor | None) -> TaskOutput:
        if self.answer_names is None:
            encoded, summary = self.summarize(pairs)
            logits = self.answer_head(summary)
        else:
            encoded, logits = self._answer_by_name(self.answer_names, pairs)
            if labels is not None and self.answer_names.is_learning:
                self.answer_names.count(labels)
        loss = None if labels is None else answer_loss(logits, labels, self.config.answer_loss, pairs.smoothing)
        return TaskOutput.of(encoded, logits, loss)

    def _answer_by_name(self, names: AnswerNames, pairs: Pairs) -> tuple[FusionOutput | None, Tensor]:
        """Reads the mean of the question's outputs, which a text encoder makes meaningful from the first step."""
        self._require_names(names)
        if self.config.fusion != "joint":
            encoded, question = self.summarize(pairs)
            states = None
        else:
            encoded = self.model(**replace(pairs, visual_tokens=names.tag(pairs.visual_tokens)).arguments)
            length = pairs.text_shape[1]
            words, states = encoded.last_hidden_state[:, :length], encoded.last_hidden_state[:, length:]
            asked = _question_mask(pairs, words)[..., None]
            question = (words * asked).sum(1) / asked.sum(1).clamp(min=1)
        return encoded, self.answer_head(question) + names(question, pairs.visual_tokens, pairs.image_index, states)

    def _require_names(self, names: AnswerNames) -> None:
        if self._has_read_names or torch.compiler.is_compiling():
            return
        if not names.words.any() and self.find_processor() is None:
            raise InputError("This model has not read its answers' names yet. Call model.pair_with(processor).")
        self._has_read_names = True

    @torch.no_grad()
    def _read_names(self, names: AnswerNames, processor: Any) -> None:
        config, device = self.config, self.device
        answers = [config.id2label[row].replace("_", " ") for row in range(config.num_labels)]
        if config.id2label[0] == "LABEL_0":
            raise InputError("answers_by_name needs the answers' names. Give the model an id2label.")
        encoded = processor.encode_text(answers)
        is_word = (encoded["word_ids"] >= 0).to(device)[..., None]
        embeddings = self.model.text_embeddings.words(encoded["input_ids"].to(device))
        words = (embeddings * is_word).sum(1) / is_word.sum(1).clamp(min=1)

        aligned = []
        if names.sizes and config.dual_encoder is not None and self.model.text_tower is not None:
            prompts = processor.encode_for_tower([_PROMPT.format(answer) for answer in answers])
            aligned.append(self.model.text_tower(prompts.to(device)) * config.dual_encoder["logit_scale"])
        if len(aligned) < len(names.sizes):
            aligned.append(processor.embed_names(answers).to(device))
        names.remember(words, aligned)

    def answer_scores(self, logits: Tensor) -> Tensor:
        """Scores in 0..1, as the head was trained to give them."""
        return logits.float().sigmoid() if self.config.answer_loss == "sigmoid" else logits.float().softmax(-1)

    @classmethod
    def adapt(cls, weights: dict[str, Any], saved_settings: dict[str, Any], config: FusionConfig) -> None:
        """Under a new list of answers, those that remain keep their weights."""
        super().adapt(weights, saved_settings, config)
        saved = {answer: int(row) for row, answer in (saved_settings.get("id2label") or {}).items()}
        unnamed = not saved or "LABEL_0" in saved
        if unnamed or "answer_head.output.weight" not in weights:
            return
        if config.id2label == {int(row): answer for row, answer in saved_settings["id2label"].items()}:
            return
        rows = torch.tensor([saved.get(config.id2label[row], -1) for row in range(config.num_labels)])
        if "answer_names.counts" in weights:
            weights["answer_names.counts"] = weights["answer_names.counts"][rows] * (rows >= 0)
            del weights["answer_names.words"], weights["answer_names.names"]  # they are read anew
        weight, bias = weights.pop("answer_head.output.weight"), weights.pop("answer_head.output.bias")
        if (rows < 0).all():
            return
        fresh = torch.randn_like(weight[rows]) * config.initializer_range
        weights["answer_head.output.weight"] = torch.where(rows[:, None] < 0, fresh, weight[rows])
        weights["answer_head.output.bias"] = torch.where(rows < 0, bias.mean(), bias[rows])


def _question_mask(pairs: Pairs, words: Tensor) -> Tensor:
    """`(batch, text)`: 1 at the question's tokens, and 0 at tags and padding."""
    mask = (
        words.new_ones(words.shape[:2]) if pairs.attention_mask is None else to_device_of(pairs.attention_mask, words)
    )
    return mask if pairs.token_type_ids is None else mask * (pairs.token_type_ids == 0)
