"""The head for one label per text, which is tuned and calibrated by leave-one-out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor

from fastfs import ops
from fastfs.classify.examples import Examples
from fastfs.classify.heads.kernel import (
    Head,
    Judged,
    count_centres,
    gaussian,
    held_out,
    solve,
    spread_of,
    width_for,
)

# These were chosen on held-out rows of Banking77's training file, HuffPost and the demo sample.
_PENALTIES = (0.03, 0.1, 0.3, 1.0)
_USUAL_PENALTY = 0.1
_KNEE = 0.125
_USUAL_TEMPERATURE = 0.25
_MAX_GAIN_SHOT = 20  # examples per class, for `class_gains`; CLINC150 helped choose its rule
_MIX_CAUTION = 0.7  # for `mix_caution`; they and 20 Newsgroups helped choose it
_NAMES_CAUTION = 1.2  # for `_temperature_of_names`; those, Emotion and SST-5 helped choose it
_TWINS = 32  # this power of the kernel is near zero for all but a text and its close copies
_PRIOR_WEIGHT = 4.0  # holds the temperature where leave-one-out makes few mistakes, or none

# These were chosen on the validation rows of those and of five more sets, with three encoders.
_FEW_CLASSES = 20  # for `_name_weight`
_NAMES_BENEFIT = 2.0  # of the doubt, in log loss: with few examples, leaving them out is noisy
_NAMES_ALONE = (3.0, 0.3)  # the gain and the temperature where no class has an example
# The least familiarity at two spreads. e5's vectors are all close, so all texts seem familiar.
_FLOOR_SPREADS, _FLOORS = (0.0, 0.825), (1.2, 0.5)

# The best penalty follows the noise in the labels, not the count of rows, so a sample finds it.
_TUNING_ROWS = 250
_TUNING_SHOT = 5


class Rows(NamedTuple):
    """Features with their classes."""

    features: Tensor  # [n,d]: unit vectors, or zeros for texts with nothing to read
    labels: Tensor  # [n]

    def take(self, index: Tensor | slice) -> "Rows":
        return Rows(self.features[index], self.labels[index])

    def join(self, other: "Rows") -> "Rows":
        return Rows(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class Tested(NamedTuple):
    """Examples, each as judged by a head that was fitted without it."""

    rows: Tensor  # [t]: their places among the examples
    scores: Tensor  # [t,classes]
    familiarity: Tensor  # [t]

    def cutoff(self, share: float) -> float:
        """The familiarity that about this share of new texts like the examples falls short of."""
        # A new text is as likely to fall in any of the t + 1 gaps that the examples leave.
        found = self.familiarity.double().numpy(force=True)
        return float(np.quantile(found, share, method="weibull"))


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelHead(Head):
    """A head on the examples alone. It judges familiarity itself, as a pool may hold anything."""

    tested: Tested
    # Under this, a text is unfamiliar whatever `tested` says. The default is format version 3's.
    least_familiarity: Annotated[float, Meta(ge=-10, le=10)] = 0.5
    pooled: "KernelHead | None" = None  # gives the probabilities, if a pool was learned from
    # [centres]: the share by which each one's own text gets a higher temperature. A text of the
    # pool has been fitted to its own guessed label, and so would seem surer than it is.
    cautions: Tensor | None = None

    @staticmethod
    def fit(
        examples: Examples, names: dict[int, str], features: Tensor, use_names: bool | None
    ) -> "KernelHead":
        """Fit it to `features` of the examples and then of `names`, described classes' first."""
        rows, way = split_rows(examples, names, features), len(examples.classes)
        return fit_head(*rows, way, use_names, len(examples.described))

    @property
    def merit(self) -> float:
        return self.loo_accuracy or 0.0

    def figures(self) -> dict[str, Any]:
        return Head.figures(self.pooled or self)

    def without_texts(self) -> "KernelHead":
        return self

    def tested_by(self, folds: Sequence[tuple[Any, Tensor]], examples: Examples) -> "KernelHead":
        """This head, with its figures and its temperature from other heads of the same examples.

        Each of those comes with a mask [examples] of the examples to take its word for.
        """
        tested = Tested(*held_out([(head.tested, held) for head, held in folds]))
        labels, described = (
            tested.rows.new_tensor(examples.codes)[tested.rows],
            len(examples.described),
        )
        caution = mix_caution(len(examples.texts) + described, len(examples.classes), described)
        return replace(
            self,
            temperature=caution / float(calibrate(tested.scores, labels)[0]),
            loo_accuracy=float((tested.scores.argmax(1) == labels).double().mean()),
            tested=tested,
        )

    def scores(self, features: Tensor) -> Tensor:
        """The scores [n,classes]: about 1 for a text's own class, and 0 for the others."""
        parts = features.split(1024)
        return torch.cat([gaussian(x, self.centres, self.gamma) @ self.coefficients for x in parts])

    def from_scores(self, scores: Tensor, caution: Tensor | float = 1.0) -> Tensor:
        """Probabilities [n,classes] in float64."""
        return (link(scores.double()) / self.temperature / caution).softmax(1)

    def probabilities(self, features: Tensor, texts: Sequence[str] = ()) -> Tensor:
        head = self.pooled or self
        if head.cautions is None:
            return head.from_scores(head.scores(features))
        found = []
        for part in features.split(1024):
            kernel = gaussian(part, head.centres, head.gamma)
            nearness, nearest = kernel.max(1, keepdim=True)
            caution = 1 + nearness**_TWINS * head.cautions[nearest]
            found.append(head.from_scores(kernel @ head.coefficients, caution))
        return torch.cat(found)

    def judge(self, features: Tensor, texts: Sequence[str]) -> Judged:
        scores = self.scores(features)
        found = self.probabilities(features) if self.pooled else self.from_scores(scores)
        return Judged(found.cpu(), self.familiarity(features, scores).double().cpu())

    def left_out(self) -> tuple[list[int], Judged]:
        """The examples that could be left out, and how each was then judged."""
        head = self.pooled or self
        rows, scores, familiarity = head.tested
        return rows.tolist(), Judged(head.from_scores(scores).cpu(), familiarity.double().cpu())

    def margins(self, features: Tensor, texts: Sequence[str]) -> Tensor:
        """The gap [n] between each text's two likeliest classes."""
        best, second = F.pad(self.probabilities(features), (0, 1)).topk(2).values.unbind(1)
        return best - second

    def familiarity(self, features: Tensor, scores: Tensor) -> Tensor:
        """The top score plus the cosine to the nearest centre: [n]. Either alone tells less."""
        nearest = [(part @ self.centres.T).amax(1) for part in features.split(1024)]
        return scores.amax(1) + torch.cat(nearest)


def split_rows(examples: Examples, names: dict[int, str], features: Tensor) -> tuple[Rows, Rows]:
    """The rows of the examples, and of the names. A described class's name is its only example."""
    rows = Rows(features, torch.tensor(examples.codes + list(names), device=features.device))
    count = len(examples.texts) + len(examples.described)
    return rows.take(slice(count)), rows.take(slice(count, None))


def fit_head(
    examples: Rows, names: Rows, way: int, use_names: bool | None, described: int = 0
) -> KernelHead:
    """Fit a head to `examples`, which take the classes in turn so that any first part is fair.

    `names` has a row for each class whose name could mean something. The last `described`
    examples are the names of classes that have nothing else.
    """
    gains = class_gains(examples.labels, way, described)
    caution = mix_caution(len(examples.labels), way, described)
    readable = examples.features.any(1).nonzero()[:, 0]
    weight = 1.0 if described else _name_weight(len(readable), way)
    examples, names = examples.take(readable), names.take(names.features.any(1))
    gamma = width_for(examples.features)
    choices = (
        [False] if not len(names.labels) else [False, True] if use_names is None else [use_names]
    )
    usual = _USUAL_TEMPERATURE
    if described == way:  # a text lies further from a name than from an example
        gains, usual = gains * _NAMES_ALONE[0], _NAMES_ALONE[1]
    elif len(examples.labels) == way and not described:
        if len(names.labels) == way and True in choices:
            found = _temperature_of_names(examples, names)
            usual, choices = found or usual, choices if len(choices) == 1 else [bool(found)]
        usual *= 1 + 1 / way  # so few examples cannot show that the encoder suits the task
    lam, uses_names = _tune(examples, names, way, gamma, choices, weight)

    names = names if uses_names else names.take(slice(0))
    rows = names.join(examples)
    centres = rows.features[: count_centres(len(rows.labels))].clone()
    # An only example cannot be left out: its class would be gone.
    testable = examples.labels.bincount(minlength=way)[examples.labels] > 1
    weights = centres.new_ones(len(rows.labels))
    weights[: len(names.labels)] = weight
    coefficients, tested, scores = solve(
        lambda index: gaussian(rows.features[index], centres, gamma),
        lambda index: _targets(rows.labels[index], way, weights[index]),
        len(rows.labels),
        len(names.labels) + testable.nonzero()[:, 0],
        lam,
    )
    coefficients, scores = coefficients * gains, scores * gains
    cosines = rows.features[tested] @ centres.T
    cosines[tested[:, None] == torch.arange(len(centres), device=tested.device)] = -1
    correct = scores.argmax(1) == rows.labels[tested]
    return KernelHead(
        centres=centres,
        coefficients=coefficients.contiguous(),
        gamma=gamma,
        lam=lam,
        temperature=caution / float(calibrate(scores, rows.labels[tested], usual)[0]),
        uses_names=uses_names,
        loo_accuracy=float(correct.double().mean()) if len(correct) and way > 1 else None,
        tested=Tested(
            readable[tested - len(names.labels)], scores, scores.amax(1) + cosines.amax(1)
        ),
        least_familiarity=float(np.interp(spread_of(gamma), _FLOOR_SPREADS, _FLOORS)),
    )


def _name_weight(examples: int, way: int) -> float:
    """How many examples a class's name is worth, from 1 to 2.

    It is free of their quirks, which counts most where classes are few, and so broad.
    """
    return 1 + min(1, _FEW_CLASSES / way) * min(1, max(0, examples / way - 1) / 4)


def _targets(labels: Tensor, way: int, weights: Tensor) -> Tensor:
    """One-hot rows [n,way], stretched by `weights` [n] about their mean so they still sum to 1."""
    return F.one_hot(labels, way) * weights[:, None] + (1 - weights[:, None]) / way


def class_gains(labels: Tensor, way: int, described: int) -> Tensor:
    """The scores' factors [way], without which a name alone would lose to any examples."""
    gain = math.sqrt(1 + 2 * min(_shot(len(labels), way, described), _MAX_GAIN_SHOT))
    gains = labels.new_ones(way, dtype=torch.float32)
    return gains.index_fill_(0, labels[len(labels) - described :], gain)


def mix_caution(rows: int, way: int, described: int) -> float:
    """What the temperature is multiplied by, since no described class is among those tested.

    They are wrong more often than a class that has two examples or more beside the one left out.
    """
    return 1 + _MIX_CAUTION * described / way * (1 - 2 / max(_shot(rows, way, described), 2))


def _shot(rows: int, way: int, described: int) -> float:
    """The mean count of examples in the classes that have any. `rows` counts descriptions too."""
    return (rows - described) / max(way - described, 1)


def link(scores: Tensor) -> Tensor:
    """Ridge on one-hot labels estimates probabilities, so logits follow the scores' logarithm.

    asinh is that logarithm, straightened where scores fall to zero or below.
    """
    return (scores / _KNEE).asinh()


def _tune(
    examples: Rows, names: Rows, way: int, gamma: float, choices: list[bool], name_weight: float
) -> tuple[float, bool]:
    """The penalty, and whether to use the names, by leave-one-out log loss."""
    sample = examples.take(_tuning_sample(examples.labels, way))
    rows = sample.join(names.take(torch.isin(names.labels, sample.labels)))
    kernel, count = gaussian(rows.features, rows.features, gamma), len(sample.labels)
    labels = rows.labels.unique(return_inverse=True)[1]
    weights = kernel.new_ones(len(labels))
    weights[count:] = name_weight
    targets = _targets(labels, int(labels.max()) + 1, weights)

    def losses(uses_names: bool, penalties: tuple[float, ...]) -> Tensor:
        size = len(labels) if uses_names else count
        scores = ops.kernel_ridge_loo(kernel[:size, :size], targets[:size], penalties)[:, :count]
        testable = labels[:size].bincount()[labels[:count]] > 1
        chance = (~testable).sum() * math.log(targets.shape[1])
        return calibrate(scores[:, testable], labels[:count][testable])[1] + chance

    uses_names = choices[0]
    if len(choices) > 1:
        harm = losses(True, (_USUAL_PENALTY,)) - losses(False, (_USUAL_PENALTY,))
        uses_names = bool(harm < _NAMES_BENEFIT)
    if count == targets.shape[1]:  # one example per class
        return _USUAL_PENALTY, uses_names
    return _PENALTIES[int(losses(uses_names, _PENALTIES).argmin())], uses_names


def _temperature_of_names(examples: Rows, names: Rows) -> float | None:
    """With one example and one name per class, test a head of the names alone on the examples.

    Gives the temperature for a head of both, or None if the names do no better than chance.
    """
    way, features = len(names.labels), names.features
    gamma, targets = width_for(features), F.one_hot(names.labels).to(features.dtype)
    weights = ops.kernel_ridge_solve(gaussian(features, features, gamma), targets, _USUAL_PENALTY)
    scale, loss = calibrate(gaussian(examples.features, features, gamma) @ weights, examples.labels)
    return _NAMES_CAUTION / float(scale) if loss < way * math.log(way) else None


def _tuning_sample(labels: Tensor, way: int) -> Tensor:
    """The places of the first few rows of the largest classes."""
    sizes = labels.bincount(minlength=way)
    by_class = labels.argsort(stable=True).split(sizes.tolist())
    shot = max(_TUNING_SHOT, _TUNING_ROWS // way)
    largest = sizes.argsort(descending=True, stable=True).tolist()
    return torch.cat([by_class[label][:shot] for label in largest])[:_TUNING_ROWS]


def calibrate(
    scores: Tensor, labels: Tensor, usual: float = _USUAL_TEMPERATURE
) -> tuple[Tensor, Tensor]:
    """The best inverse temperature [...] for scores [...,n,classes], and its penalised log loss.

    The penalty draws it toward the `usual` temperature. The loss is convex in it, so a few of
    Newton's steps, each within a factor of two, settle it.
    """
    logits = link(scores)
    logits = logits - logits.take_along_dim(labels.expand(scores.shape[:-1])[..., None], -1)
    scale = logits.new_full(scores.shape[:-2], 1 / usual)
    for _ in range(20):
        weighted = (logits * scale[..., None, None]).softmax(-1).mul_(logits)
        mean = weighted.sum(-1)
        variance = weighted.mul_(logits).sum(-1) - mean.square()
        slope = mean.sum(-1) + _PRIOR_WEIGHT * (usual - 1 / scale)
        step = slope / (variance.sum(-1) + _PRIOR_WEIGHT / scale.square())
        scale = (scale - step).clamp(scale / 2, scale * 2)
        if (step.abs() < 0.02 * scale).all():
            break
    ratio = scale * usual
    loss = (logits * scale[..., None, None]).logsumexp(-1).sum(-1)
    return scale, loss + _PRIOR_WEIGHT * (ratio - 1 - ratio.log())
