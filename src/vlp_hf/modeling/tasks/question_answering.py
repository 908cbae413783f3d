"""Visual question answering as classification over a fixed list of answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import ProcessorMixin

from vlp_hf.errors import InputError
from vlp_hf.modeling.answer_names import AnswerNames, Described
from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.fusion import FusionOutput
from vlp_hf.modeling.losses import answer_loss
from vlp_hf.modeling.tasks.base import Pairs, TaskOutput
from vlp_hf.modeling.tasks.pair_classifier import PairClassifier

_LOSS_OF_PROBLEM: dict[str, Literal["sigmoid", "softmax"]] = {
    "single_label_classification": "softmax",
    "multi_label_classification": "sigmoid",
}
_PROMPT = "a photo of a {}"
_NOT_OFFERED = -1e4  # finite, as the losses multiply it by zero


class ForQuestionAnswering(PairClassifier):
    """VQA and GQA. `config.id2label` names the answers.

    `logits` are `(batch, answers)`. `labels` are soft scores of that shape, or answer ids `(batch,)`.
    With `config.answers_by_name`, the head also reads the names, once the model is paired with its processor.
    For multiple choice, `choice_mask` `(batch, answers)` marks the answers that each question offers.

    Examples:
        >>> import torch, vlp_hf
        >>> tokenizer = vlp_hf.word_tokenizer(["a red cat"])
        >>> model, processor = vlp_hf.create("vilt", "vqa", tokenizer=tokenizer, num_hidden_layers=1, num_labels=3)
        >>> model(**processor(torch.rand(3, 64, 64), "a cat")).logits.shape
        torch.Size([1, 3])
    """

    task = "vqa"
    label_heads = ("answer_head", "answer_names")
    head_inputs = ("choice_mask", "unseen_answers")
    problem_types = tuple(_LOSS_OF_PROBLEM)
    _has_read_names = False
    _mean_word: Tensor | None = None  # of its own answers

    def add_head(self, config: FusionConfig) -> None:
        if config.problem_type is not None:  # kept in one field, so that the two cannot disagree later
            config.answer_loss, config.problem_type = _LOSS_OF_PROBLEM[config.problem_type], None
        self.answer_head = self.make_classifier(config.answer_hidden_scale)
        self.answer_names = AnswerNames(config, self.summary_size) if config.answers_by_name else None

    @property
    def idle_modules(self) -> tuple[str, ...]:
        return (*super().idle_modules, "model.pooler") if self.config.answers_by_name else super().idle_modules

    def pair_with(self, processor: ProcessorMixin) -> Self:
        if self.answer_names is not None and processor is not None and not self.answer_names.words.any():
            if self.config.id2label[0] == "LABEL_0":
                raise InputError("answers_by_name needs the answers' names. Give the model an id2label.")
            self.answer_names.remember(self.describe_answers(self._answers, processor))
        return super().pair_with(processor)

    def forward_head(
        self,
        pairs: Pairs,
        labels: Tensor | None,
        choice_mask: Tensor | None = None,
        unseen_answers: Described | None = None,
    ) -> TaskOutput:
        encoded, question = self.forward_features(pairs)
        logits = self.answer_head(question)
        if (names := self.answer_names) is not None:
            if unseen_answers is not None:  # they have no row in the head, and get that of the average answer
                logits = torch.cat([logits, logits.mean(1, keepdim=True).expand(-1, len(unseen_answers.words))], 1)
            states = None if encoded is None else encoded.last_hidden_state[:, pairs.text_shape[1] :]
            logits = logits + names(question, pairs.visual_tokens, pairs.image_index, states, unseen_answers)
            if labels is not None and names.is_learning:
                names.count(labels)
        if choice_mask is not None:
            logits = logits.masked_fill(~choice_mask, _NOT_OFFERED)
        if labels is None:
            return TaskOutput.of(encoded, logits, None)
        loss = answer_loss(logits, labels, self.config.answer_loss, pairs.smoothing, choice_mask)
        return TaskOutput.of(encoded, logits, loss)

    def forward_features(self, pairs: Pairs) -> tuple[FusionOutput | None, Tensor]:
        """By name, it is the mean of the question's outputs, which a text encoder makes meaningful from the start."""
        if self.answer_names is not None:
            self._require_names(self.answer_names)
        if self.answer_names is None or self.config.fusion != "joint":
            return self.summarize(pairs)
        encoded = self.model(**replace(pairs, visual_tokens=self.answer_names.tag(pairs.visual_tokens)).arguments)
        return encoded, pairs.mean_of_text(encoded)

    def _require_names(self, names: AnswerNames) -> None:
        if self._has_read_names or torch.compiler.is_compiling():
            return
        if not names.words.any() and self.find_processor() is None:
            raise InputError("This model has not read its answers' names yet. Call model.pair_with(processor).")
        self._has_read_names = True

    @property
    def _answers(self) -> list[str]:
        return [self.config.id2label[row] for row in range(self.config.num_labels)]

    @torch.no_grad()
    def describe_answers(self, answers: Sequence[str], processor: ProcessorMixin) -> Described:
        """Any answers as this head reads them. Passed as `unseen_answers`, they get logits after the model's own."""
        if self.answer_names is None:
            raise InputError(
                f"This model cannot score the choice {answers[0]!r}, which is not among its answers. "
                "Train one that knows its answers by name, as the small_vqa recipes do."
            )
        config, sizes = self.config, self.answer_names.sizes
        answers = [answer.replace("_", " ") for answer in answers]
        if self._mean_word is None:
            own = self._mean_words([answer.replace("_", " ") for answer in self._answers], processor)
            self._mean_word = own.mean(0) * (len(own) > 1)
        distinctive = self._mean_words(answers, processor) - self._mean_word.to(self.device)

        aligned = [distinctive.new_zeros(len(answers), 0)]
        if sizes and config.dual_encoder is not None and self.model.text_tower is not None:
            prompts = processor.encode_for_tower([_PROMPT.format(answer) for answer in answers])
            aligned.append(self.model.text_tower(prompts.to(self.device)) * config.dual_encoder["logit_scale"])
        if sum(each.shape[1] for each in aligned) < sum(sizes):
            aligned.append(processor.embed_names(answers).to(self.device))
        return Described(F.rms_norm(distinctive, distinctive.shape[1:]), torch.cat(aligned, 1))

    def _mean_words(self, texts: list[str], processor: ProcessorMixin) -> Tensor:
        encoded = processor.encode_text(texts)
        is_word = (encoded["word_ids"] >= 0).to(self.device)[..., None]
        embeddings = self.model.text_embeddings.words(encoded["input_ids"].to(self.device)).float()
        return (embeddings * is_word).sum(1) / is_word.sum(1).clamp(min=1)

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
