"""Token merging (Bolya et al., 2023): visual tokens that are alike go on through the encoder as one."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class MergedTokens:
    """Tokens keep their places `(batch, length)`. One that is absorbed by another becomes padding."""

    sizes: Tensor  # how many of the first tokens each stands for; 0 for padding
    hosts: Tensor  # the place of the token that now stands for each

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        return cls(mask.float(), torch.arange(mask.shape[1], device=mask.device).expand_as(mask))

    @property
    def mask(self) -> Tensor:
        return self.sizes > 0

    def merge(self, hidden: Tensor, start: int, ratio: float) -> tuple[Self, Tensor]:
        """Absorb the share `ratio` of each row's tokens from place `start` on. Returns the new `hidden` too.

        Every second token proposes the most similar of the others, and the closest proposals are taken.
        """
        places = torch.arange(hidden.shape[1], device=hidden.device)
        free = self.mask & (places >= start)
        proposing = free & (free.cumsum(1) % 2 == 0)
        directions = F.normalize(hidden.float(), dim=-1)
        allowed = proposing[:, :, None] & (free & ~proposing)[:, None]
        closeness, partners = (directions @ directions.mT).masked_fill(~allowed, -torch.inf).max(2)
        rank = closeness.argsort(dim=1, descending=True, stable=True).argsort(1)
        hosts = torch.where(proposing & (rank < (ratio * free.sum(1, keepdim=True)).floor()), partners, places)

        sizes = torch.zeros_like(self.sizes).scatter_add(1, hosts, self.sizes)
        shares = (self.sizes / sizes.gather(1, hosts).clamp(min=1)).to(hidden.dtype)
        means = torch.zeros_like(hidden).scatter_add(1, hosts[..., None].expand_as(hidden), hidden * shares[..., None])
        return type(self)(sizes, hosts.gather(1, self.hosts)), means

    def spread(self, hidden: Tensor) -> Tensor:
        """Give each of the first tokens the output of the one that stands for it."""
        return hidden.gather(1, self.hosts[..., None].expand_as(hidden))
