"""The options of `generate`, and what they ask of each caption."""

from dataclasses import dataclass, fields

import torch
import transformers
from torch import Tensor, nn

from vlp_hf.errors import InputError
from vlp_hf.modeling.config import FusionConfig


@dataclass(frozen=True)
class GenerationOptions:
    """The arguments of `generate`, with transformers' names. Lengths count [CLS] and [SEP] like any other token."""

    max_length: int | None = None  # by default the config's `max_generation_length`, plus the prompt's
    max_new_tokens: int | None = None
    min_length: int = 0
    min_new_tokens: int = 0
    num_beams: int = 1
    num_return_sequences: int = 1
    length_penalty: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0

    def __post_init__(self) -> None:
        changed = {field.name for field in fields(self) if getattr(self, field.name) != field.default}
        for name in changed & {"max_length", "max_new_tokens", "num_beams", "num_return_sequences", "top_k"}:
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
        if not (self.temperature > 0 and self.repetition_penalty > 0 and 0 < self.top_p <= 1):
            raise InputError("temperature, repetition_penalty and top_p must be above 0, and top_p at most 1.")
        if {"max_length", "max_new_tokens"} <= changed:
            raise InputError("Give max_length or max_new_tokens, not both.")
        if self.do_sample and self.num_beams > 1:
            raise InputError("do_sample takes no beams. Set num_beams to 1.")
        if not self.do_sample and (idle := changed & {"temperature", "top_k", "top_p"}):
            raise InputError(f"{min(idle)} has no effect without do_sample=True.")
        if self.num_beams == 1 and "length_penalty" in changed:
            raise InputError("length_penalty has no effect with num_beams=1.")
        if not self.do_sample and self.num_return_sequences > self.num_beams:
            raise InputError("num_return_sequences needs at least as many num_beams, or do_sample=True.")

    def penalties(self) -> transformers.LogitsProcessorList:
        processors = transformers.LogitsProcessorList()
        if self.repetition_penalty != 1:
            processors.append(transformers.RepetitionPenaltyLogitsProcessor(float(self.repetition_penalty)))
        if self.no_repeat_ngram_size:
            processors.append(transformers.NoRepeatNGramLogitsProcessor(self.no_repeat_ngram_size))
        return processors

    def warpers(self) -> transformers.LogitsProcessorList:
        processors = transformers.LogitsProcessorList([transformers.TemperatureLogitsWarper(float(self.temperature))])
        if self.top_k:
            processors.append(transformers.TopKLogitsWarper(self.top_k))
        if self.top_p < 1:
            processors.append(transformers.TopPLogitsWarper(self.top_p))
        return processors


OPTION_NAMES = tuple(field.name for field in fields(GenerationOptions))


class Constraints:
    """How each image's caption must start, and when it may end. Each has its own, so none depends on its batch.

    Args:
        prompts: each caption's first tokens after [CLS], which may be none.
    """

    def __init__(self, options: GenerationOptions, prompts: list[Tensor], config: FusionConfig) -> None:
        self.options, self.eos_token_id = options, config.eos_token_id
        self.penalties = options.penalties()
        self.prompts = nn.utils.rnn.pad_sequence(prompts, batch_first=True)  # (batch, longest prompt)
        self.prompt_lengths = self.prompts.new_tensor([[len(prompt)] for prompt in prompts])  # (batch, 1)
        if options.max_length is not None:
            self.max_lengths = torch.full_like(self.prompt_lengths, options.max_length)
        else:
            self.max_lengths = 1 + self.prompt_lengths + (options.max_new_tokens or config.max_generation_length - 1)
        self.min_lengths = (1 + self.prompt_lengths + options.min_new_tokens).clamp(min=options.min_length)
        self.max_length = int(self.max_lengths.max())
        if self.max_length > config.max_position_embeddings:
            raise InputError(
                f"A caption may reach {self.max_length} tokens, but the model has {config.max_position_embeddings} "
                "positions. Lower max_length or max_new_tokens."
            )
        if (self.max_lengths < self.prompt_lengths + 2).any() or (self.max_lengths < self.min_lengths).any():
            raise InputError(
                "The caption has no room for [CLS], the prompt, its minimum length and [SEP]. "
                "Raise max_length or max_new_tokens."
            )

    def apply(self, sequences: Tensor, log_probabilities: Tensor) -> Tensor:
        """The scores `(batch, beams, vocabulary)` of the tokens after `sequences` `(batch, beams, length)`."""
        length = sequences.shape[-1]
        scores = self.penalties(sequences.flatten(0, 1), log_probabilities.flatten(0, 1)).view_as(log_probabilities)
        scores[..., self.eos_token_id].masked_fill_(length < self.min_lengths, -torch.inf)
        if length > self.prompts.shape[1]:
            return scores
        given = torch.full_like(scores[:, 0], -torch.inf).scatter_(1, self.prompts[:, length - 1, None], 0)
        in_prompt = length <= self.prompt_lengths
        return torch.where(in_prompt[..., None], given[:, None], scores)

    def is_last(self, length: int) -> Tensor:
        """`(batch, 1)`: whether the token after `length` others has to be [SEP]."""
        return length >= self.max_lengths - 1

    def num_new_tokens(self, length: Tensor | int) -> Tensor:
        """`(batch, 1)`: how many tokens were generated, once one has followed `length` others."""
        return (length - self.prompt_lengths).clamp(min=1)
