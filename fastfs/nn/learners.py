"""The paper's learners that have layers of their own. They share the call of fastfs.nn's heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastfs.errors import InputError
from fastfs.nn import PrototypeHead, RidgeHead

_HIDDEN = 300


class ProtoNet(nn.Module):
    """Distance to the class means after a two-layer MLP (Snell, Swersky and Zemel 2017)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(0.1), nn.Linear(_HIDDEN, _HIDDEN)
        )
        self.head = PrototypeHead()

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, *, way: int) -> Tensor:
        return self.head(self.mlp(support), labels, self.mlp(query), way=way)


class AfterRidge(nn.Module):
    """A head for testing only: the representation under it is trained through ridge."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.ridge, self.head = RidgeHead(), head

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, *, way: int) -> Tensor:
        return (self.ridge if self.training else self.head)(support, labels, query, way=way)


class MAML(nn.Module):
    """An MLP whose start is learned for a few gradient steps on the support (Finn et al. 2017)."""

    def __init__(
        self, width: int, way: int, *, steps: int = 10, rate: float = 0.1, second_order: bool = True
    ) -> None:
        super().__init__()
        self.steps, self.rate, self.second_order = steps, rate, second_order
        self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, way)

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, *, way: int) -> Tensor:
        if way != (trained := self.output.out_features):
            raise InputError(f"a MAML model trained {trained}-way cannot take {way} classes")
        start = (self.hidden, self.output.weight, self.output.bias)
        return descend(support, labels, query, start, self.steps, self.rate, self.second_order)


class FineTuner(nn.Module):
    """An MLP pre-trained on the training `classes`, then tuned with a new output layer."""

    classes: Tensor  # ascending

    def __init__(self, width: int, classes: Tensor, *, steps: int = 40) -> None:
        super().__init__()
        self.steps = steps
        self.register_buffer("classes", classes, persistent=False)
        self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, len(classes))

    def pretraining_loss(self, rows: Tensor, classes: Tensor) -> Tensor:
        """Of rows [n,d] whose classes [n] are among the training classes."""
        logits = self.output(F.dropout(self.hidden(rows).relu(), 0.1, self.training))
        return F.cross_entropy(logits, torch.searchsorted(self.classes, classes))

    def forward(self, support: Tensor, labels: Tensor, query: Tensor, *, way: int) -> Tensor:
        # Half the largest step that is stable for the output layer, whatever the features' scale.
        rate = 2 / (self.hidden(support).relu().square().sum(2).mean(1) + 1)
        start = (self.hidden, support.new_zeros(way, _HIDDEN), support.new_zeros(way))
        return descend(support, labels, query, start, self.steps, rate[:, None, None], False)


def descend(
    support: Tensor,
    labels: Tensor,
    query: Tensor,
    start: tuple[nn.Linear, Tensor, Tensor],
    steps: int,
    rate: float | Tensor,
    second_order: bool,
) -> Tensor:
    """Query logits [B,q,way] after gradient descent on each episode's support [B,n,d].

    `start` is an MLP's hidden layer, output weights [way,h] and output bias. A step adds a
    combination of the n support rows to the hidden layer, so an episode keeps only its [n,h]
    coefficients, not a copy of the layer, and all episodes descend in one batch.
    """
    # Classes come before rows and units: products and softmaxes are slow on a short last dimension.
    hidden, first_weights, first_bias = start[0], start[1], start[2][:, None]
    with torch.set_grad_enabled(second_order and torch.is_grad_enabled()):
        targets = F.one_hot(labels, len(first_bias)).mT.to(support.dtype)  # [B,way,n]
        before, gram = hidden(support), support @ support.mT + 1  # the 1 is the layer's bias
        coefficients, pace = torch.zeros_like(before), rate / support.shape[1]
        weights, bias = (each.repeat(len(support), 1, 1) for each in (first_weights, first_bias))
        for _ in range(steps):
            active = torch.baddbmm(before, gram, coefficients).relu()
            pull = (targets - torch.baddbmm(bias, weights, active.mT).softmax(1)) * pace
            coefficients = torch.addcmul(coefficients, pull.mT @ weights, active.detach().sign())
            weights, bias = torch.baddbmm(weights, pull, active), bias + pull.sum(2, keepdim=True)
    if not second_order:  # the start gets the gradient of the end
        support = support.detach()
        weights = weights + (first_weights - first_weights.detach())
        bias = bias + (first_bias - first_bias.detach())
    active = torch.baddbmm(hidden(query), query @ support.mT + 1, coefficients).relu_()
    return torch.baddbmm(bias, weights, active.mT).mT
