"""A batch of padded episodes, and the arithmetic that the iterative heads share.

Logits and assignments here are [B,way,rows]: a softmax over a short last dimension is slow.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

_NEVER = -1e30  # a logit with no share of a softmax; unlike -inf, it may be multiplied by zero


@dataclass(frozen=True)
class Padded:
    support: Tensor  # [B,n,d], zero in padding
    query: Tensor  # [B,q,d], zero in padding
    targets: Tensor  # [B,way,n], one-hot
    labelled: Tensor  # [B,1,n], one for a real support row
    real: Tensor  # [B,1,q], one for a real query
    absent: Tensor  # [B,way,1], to add to logits: a class with no support row then gets nothing

    @classmethod
    def of(cls, support: Tensor, members: Tensor, query: Tensor, real: Tensor) -> "Padded":
        """From bool `members` [B,n,way] and `real` [B,q]. Padding may hold anything."""
        labelled, dtype = members.any(2), support.dtype
        return cls(
            torch.where(labelled[..., None], support, 0.0),
            torch.where(real[..., None], query, 0.0),
            members.mT.to(dtype).contiguous(),
            labelled[:, None].to(dtype),
            real[:, None].to(dtype),
            (~members.any(1))[..., None].to(dtype) * _NEVER,
        )

    def prepared(self, center: bool, normalize: bool) -> "Padded":
        """With rows measured from the episode's mean, and then of unit length."""
        episode = self
        if center:
            total = self.labelled @ self.support + self.real @ self.query
            mean = total / (count(self.labelled) + self.real.sum(2, keepdim=True))
            episode = self.less(mean, mean)
        if normalize:
            episode = replace(episode, support=unit(episode.support), query=unit(episode.query))
        return episode

    def less(self, from_support: Tensor, from_query: Tensor) -> "Padded":
        """With a row [B,1,d] taken from each real row."""
        support = torch.addcmul(self.support, self.labelled.mT, from_support, value=-1)
        query = torch.addcmul(self.query, self.real.mT, from_query, value=-1)
        return replace(self, support=support, query=query)

    def classes(self) -> Tensor:
        """How many are present: [B,1,1]."""
        return count((self.absent.mT == 0).to(self.support.dtype))

    def support_mean(self) -> Tensor:
        return self.labelled @ self.support / count(self.labelled)

    def query_mean(self) -> Tensor:
        return self.real @ self.query / count(self.real)

    def class_sums(self) -> tuple[Tensor, Tensor]:
        """Each class's sum [B,way,d] of its support rows, and its `count` [B,way,1] of them."""
        return self.targets @ self.support, count(self.targets)

    def class_means(
        self, shares: Tensor | None = None, known: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """[B,way,d] of the support, and of the queries by their `shares` [B,way,q].

        `known` are the `class_sums`, for a caller that asks again and again.
        """
        sums, sizes = known or self.class_sums()
        if shares is None:
            return sums / sizes
        return torch.baddbmm(sums, shares, self.query) / (sizes + shares.sum(2, keepdim=True))

    def assign(self, logits: Tensor) -> Tensor:
        """Each query's shares [B,way,q] of the classes that are present; zero for padding."""
        return (logits + self.absent).softmax(1) * self.real


def count(ones: Tensor) -> Tensor:
    """Along the last dimension, and at least one, to divide by."""
    return ones.sum(-1, keepdim=True).clamp(min=1)


def unit(rows: Tensor) -> Tensor:
    return F.normalize(rows, dim=-1)


def closeness(points: Tensor, rows: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Minus the squared distances [B,k,m] from points [B,k,d] to rows [B,m,d].

    `lengths` are the rows' `squared_lengths`, for a caller that asks again and again.
    """
    norms = squared_lengths(points).mT + (squared_lengths(rows) if lengths is None else lengths)
    return torch.baddbmm(norms, points, rows.mT, beta=-1, alpha=2)


def squared_lengths(rows: Tensor) -> Tensor:
    """[B,1,m] of rows [B,m,d]."""
    return rows.square().sum(2)[:, None]
