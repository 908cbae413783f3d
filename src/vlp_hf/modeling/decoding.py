"""Greedy and beam search over an encoder that fills in one [MASK] at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.utils import ModelOutput

from vlp_hf.modeling.fusion import FusionModel
from vlp_hf.modeling.packing import AttentionLayout, Packing, left_aligned


@dataclass
class Captions(ModelOutput):
    sequences: Tensor  # (batch, max_length)
    sequences_scores: Tensor | None = None  # (batch,)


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
        """End `sequences` `(batch, length)` with [SEP] and pad them."""
        ended = nn.functional.pad(sequences, (0, 1), value=self.config.eos_token_id)
        return nn.functional.pad(ended, (0, max_length - ended.shape[1]), value=self.config.pad_token_id or 0)


def greedy_search(decoder: Decoder, max_length: int) -> Captions:
    """Take the likeliest token until [SEP]. The score is the mean log-probability of the tokens taken."""
    best = _Best(decoder, max_length)
    total = torch.zeros_like(best.scores)
    for length in range(1, max_length):
        log_probability, token = decoder.log_probabilities()[:, 0].max(-1)
        total += log_probability
        ends = (token == decoder.config.eos_token_id) | (length == max_length - 1)
        best.offer(decoder.sequences[:, 0], torch.where(ends & best.scores.isinf(), total / length, -torch.inf))
        if best.scores.isfinite().all():
            break
        decoder.advance(torch.zeros_like(token)[:, None], token[:, None])
    return Captions(best.sequences, best.scores)


def beam_search(decoder: Decoder, max_length: int, length_penalty: float) -> Captions:
    """OSCAR's beam search. A caption scores its summed log-probability over `length ** length_penalty`."""
    batch, beams, _ = decoder.sequences.shape
    best = _Best(decoder, max_length)
    totals = best.scores.new_full((batch, beams), -torch.inf)
    totals[:, 0] = 0  # all beams start alike, so only one counts
    done = torch.zeros_like(best.scores, dtype=torch.bool)
    for length in range(1, max_length):
        extended = totals[..., None] + decoder.log_probabilities()
        sums, choices = extended.flatten(1).topk(2 * beams)
        parents, tokens = choices // extended.shape[-1], choices % extended.shape[-1]
        done |= best.scores >= sums[:, 0] / (max_length - 1) ** length_penalty
        if done.all():
            break
        # Walk down the candidates until `beams` go on. Those that end on the way are finished captions.
        ends = (tokens == decoder.config.eos_token_id) | (length == max_length - 1)
        finished = ends & ((~ends).cumsum(1) < beams) & ~done[:, None]
        score, place = torch.where(finished, sums / length**length_penalty, -torch.inf).max(1, keepdim=True)
        best.offer(decoder.sequences.take_along_dim(parents.gather(1, place)[..., None], 1)[:, 0], score[:, 0])
        totals, live = sums.masked_fill(ends, -torch.inf).topk(beams)
        decoder.advance(parents.gather(1, live), tokens.gather(1, live))
    return Captions(best.sequences, best.scores)


class _Best:
    """The best finished caption of each image."""

    def __init__(self, decoder: Decoder, max_length: int) -> None:
        self.decoder = decoder
        self.sequences = decoder.close(decoder.sequences[:, 0], max_length)
        self.scores = torch.full((len(self.sequences),), -torch.inf, device=self.sequences.device)

    def offer(self, sequences: Tensor, scores: Tensor) -> None:
        closed = self.decoder.close(sequences, self.sequences.shape[1])
        self.sequences = torch.where((scores > self.scores)[:, None], closed, self.sequences)
        self.scores = torch.maximum(scores, self.scores)
