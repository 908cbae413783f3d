"""Greedy search, sampling and beam search over an encoder that fills in one [MASK] at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.utils import ModelOutput

from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.generation import Constraints
from vlp_hf.modeling.packing import AttentionLayout, Packing, left_aligned


@dataclass
class Captions(ModelOutput):
    sequences: Tensor  # (batch * num_return_sequences, max_length)
    sequences_scores: Tensor | None = None  # (batch * num_return_sequences,)


class Decoder:
    """Next-token log-probabilities for every beam of every image.

    An image and its tags never see the caption, so they are encoded once. All beams of an image then share one cache
    of keys, and a mask gives each beam its own ancestors: following a beam copies no key.
    """

    def __init__(self, model: FusionModel, head: nn.Module, context: Tensor, mask: Tensor, num_beams: int) -> None:
        self.model, self.head, self.config = model, head, model.config
        self.cache = DynamicCache()
        model.encoder.extend(context[mask], AttentionLayout.packed(mask), self.cache)
        self.visible = left_aligned(mask.sum(1))[:, None].expand(-1, num_beams, -1)  # (batch, beams, keys)
        self.sequences = torch.full((len(mask), num_beams, 1), self.config.bos_token_id, device=mask.device)

    def log_probabilities(self) -> Tensor:
        """Encode each beam's last token and a [MASK] after it. Returns `(batch, beams, vocabulary)`."""
        batch, beams, length = self.sequences.shape
        last = self.sequences[..., -1]
        ids = torch.stack([last, torch.full_like(last, self.config.mask_token_id)], -1).flatten(0, 1)
        hidden = self.model.embed_text(ids, position_ids=torch.arange(length - 1, length + 1, device=ids.device))

        own = torch.block_diag(*[self.visible.new_ones(2, 2).tril()] * beams).expand(batch, -1, -1)
        visible = torch.cat([self.visible.repeat_interleave(2, 1), own], 2)  # (batch, 2 * beams, keys)
        tokens = Packing((batch, 2 * beams))
        hidden = self.model.encoder.extend(hidden.flatten(0, 1), AttentionLayout(tokens, tokens, visible), self.cache)
        self.visible = visible[:, ::2]  # later tokens see the real token, never the [MASK]
        return self.head(hidden[1::2]).float().log_softmax(-1).unflatten(0, (batch, beams))

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        """Make the new beams from `parents` and `tokens`, both `(batch, beams)`."""
        self.visible = self.visible.take_along_dim(parents[..., None], 1)
        self.sequences = torch.cat([self.sequences.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)

    def close(self, sequences: Tensor, max_length: int) -> Tensor:
        """End `sequences` `(batch, beams, length)` with [SEP] and pad them."""
        ended = nn.functional.pad(sequences, (0, 1), value=self.config.eos_token_id)
        return nn.functional.pad(ended, (0, max_length - ended.shape[-1]), value=self.config.pad_token_id or 0)


def greedy_or_sample(decoder: Decoder, constraints: Constraints) -> Captions:
    """Take the likeliest token, or draw one, until [SEP]. The score is the mean log-probability of the tokens taken."""
    batch, beams, _ = decoder.sequences.shape
    options, warpers = constraints.options, constraints.options.warpers()
    best = _Best(decoder, constraints)
    totals = torch.zeros_like(best.scores)
    done = torch.zeros_like(totals, dtype=torch.bool)
    parents = torch.arange(beams, device=totals.device).expand(batch, -1)  # samples go their own ways
    for length in range(1, constraints.max_length):
        scores = constraints.apply(decoder.sequences, decoder.log_probabilities())
        if options.do_sample:
            warped = warpers(decoder.sequences.flatten(0, 1), scores.flatten(0, 1))
            tokens = warped.softmax(-1).multinomial(1).view(batch, beams)
        else:
            tokens = scores.argmax(-1)
        totals += scores.gather(2, tokens[..., None])[..., 0]
        ends = (tokens == decoder.config.eos_token_id) | constraints.is_last(length)
        best.offer(
            decoder.sequences, torch.where(ends & ~done, totals / constraints.num_new_tokens(length), -torch.inf)
        )
        done |= ends
        if done.all():
            break
        decoder.advance(parents, tokens)
    return best.captions()


def beam_search(decoder: Decoder, constraints: Constraints) -> Captions:
    """OSCAR's beam search. A caption scores its summed log-probability over `length ** length_penalty`."""
    batch, beams, _ = decoder.sequences.shape
    penalty = constraints.options.length_penalty
    longest = constraints.num_new_tokens(constraints.max_lengths - 1)
    best = _Best(decoder, constraints)
    totals = best.scores.new_full((batch, beams), -torch.inf)
    totals[:, 0] = 0  # all beams start alike, so only one counts
    done = torch.zeros_like(longest, dtype=torch.bool)
    for length in range(1, constraints.max_length):
        scores = constraints.apply(decoder.sequences, decoder.log_probabilities())
        is_last = constraints.is_last(length)
        if is_last.any():  # [SEP] replaces the last token, so a beam's other choices would repeat its caption
            scores = scores.masked_fill(is_last[..., None] & (scores < scores.amax(2, keepdim=True)), -torch.inf)
        sums, choices = (totals[..., None] + scores).flatten(1).topk(2 * beams)
        parents, tokens = choices // scores.shape[-1], choices % scores.shape[-1]
        done |= best.scores[:, -1:] >= sums[:, :1] / longest**penalty
        if done.all():
            break
        # Walk down the candidates until `beams` go on. Those that end on the way are finished captions.
        ends = (tokens == decoder.config.eos_token_id) | is_last
        finished = ends & ((~ends).cumsum(1) < beams) & ~done
        candidates = decoder.sequences.take_along_dim(parents[..., None], 1)
        best.offer(candidates, torch.where(finished, sums / constraints.num_new_tokens(length) ** penalty, -torch.inf))
        totals, live = sums.masked_fill(ends, -torch.inf).topk(beams)
        decoder.advance(parents.gather(1, live), tokens.gather(1, live))
    return best.captions()


class _Best:
    """The best finished captions of each image, best first."""

    def __init__(self, decoder: Decoder, constraints: Constraints) -> None:
        self.decoder, self.max_length = decoder, constraints.max_length
        self.count = constraints.options.num_return_sequences
        self.sequences = decoder.close(decoder.sequences[:, : self.count], self.max_length)
        self.scores = torch.full(self.sequences.shape[:2], -torch.inf, device=self.sequences.device)

    def offer(self, sequences: Tensor, scores: Tensor) -> None:
        """Consider `sequences` `(batch, candidates, length)`, of which the unfinished ones score minus infinity."""
        sequences = torch.cat([self.sequences, self.decoder.close(sequences, self.max_length)], 1)
        scores, order = torch.cat([self.scores, scores], 1).sort(dim=1, descending=True, stable=True)
        self.scores = scores[:, : self.count]
        self.sequences = sequences.take_along_dim(order[:, : self.count, None], 1)

    def captions(self) -> Captions:
        return Captions(self.sequences.flatten(0, 1), self.scores.flatten())
