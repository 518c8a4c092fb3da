"""Tunes the sentence model to a classifier's examples, and judges that by cross-validation.

Leave-one-out is no test of examples that the encoder was tuned on, since it gets nearly all of them
right. So each example is judged with an encoder that was tuned without its fold.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastfs.classify.encoding import Reader
from fastfs.classify.examples import Examples
from fastfs.classify.heads import self_training
from fastfs.classify.heads.kernel import label_matrix
from fastfs.classify.heads.several import MultiLabelHead
from fastfs.classify.heads.single import KernelHead
from fastfs.classify.records import TuningReport
from fastfs.classify.settings import Settings
from fastfs.encoders.base import Encoder
from fastfs.encoders.sentence import SentenceEncoder
from fastfs.encoders.tuned import TunedEncoder, Update, trainable, tunable
from fastfs.errors import InputError
from fastfs.ops.tensors import no_autocast

AnyHead = KernelHead | MultiLabelHead

# These were chosen on the validation rows of Emotion, AmazonCF, SST-5, CR and AG News.
_TEXTS_A_STEP = 32
_CLASSES_A_STEP = 12
_STEPS = (7, 36)  # with the fewer and the more examples per class of _SHOTS
_RATES = (4e-3, 3e-3)
_TEMPERATURES = (0.4, 0.2)
_SHOTS = (8, 64)
_SHARES = (0.5, 1.0)  # of the update, besides none
_ENOUGH = 64  # fewer examples get smaller shares, as they cannot show that a large one does harm
_FOLDS = 3
_FEWEST_EXAMPLES = 3  # of a class, so that a fold leaves it a pair
_CAUTION = 8  # the temperature rises by this over the count of examples, as few can flatter it
# For `tune="auto"`:
_DOUBT = (0.75, 8)  # the accuracy over which a gain must be clear, and standard errors for each 1
_SLACK = 0.5  # in standard errors, for each fold that is still to come
_MOST_CLASSES = 20
_FEWEST_TO_JUDGE = 16
_GOOD_ENOUGH = 0.95  # by leave-one-out
_MOST_CHARACTERS = 1_500_000  # of the examples, which each fold and share must encode again

MAX_TOKENS = 75_000  # that one run of training reads; there is one for each fold, and a last one
_TOKENS_A_TEXT = 96


@dataclass(frozen=True)
class Fold:
    """Some examples, and what an encoder that was tuned without them makes of all the examples."""

    held: Tensor  # [examples] in bool
    update: Update
    features: Tensor  # of the examples, and then of the names
    head: AnyHead


class Tuned(NamedTuple):
    """An encoder that was tuned on all the examples. Its head has the figures of the `folds`."""

    encoder: TunedEncoder
    features: Tensor  # of the examples, and then of the names
    head: AnyHead
    folds: list[Fold]

    def pool_folds(self, pool: list[str], reader: Reader) -> Iterator[self_training.Fold]:
        """The folds with which to check learning from a pool. Each reads the pool's first part."""
        sample = pool[: self_training.POOL_CENTRES]
        with reader.stage("tuning", len(self.folds) * len(sample)) as advance:
            for fold in self.folds:
                read = reader.read(TunedEncoder(self.encoder.base, fold.update), sample, advance)
                yield self_training.Fold(fold.held, fold.features, fold.head.gamma, read)


def tune(
    encoder: Encoder,
    features: Tensor,
    head: AnyHead,
    examples: Examples,
    names: dict[int, str],
    settings: Settings,
    reader: Reader,
) -> tuple[Tuned | None, TuningReport]:
    """Tune `encoder`, unless `tune="auto"` finds that this does not help.

    `features` and `head` are the untuned ones. `names` are by their place among the classes.
    """
    base, insists = tunable(encoder), settings.tune is True
    if base is None:
        needs = "only a sentence model that runs natively, from its own files, can be tuned"
        if insists:
            raise InputError(f"`tune=True` does not suit this encoder: {needs}")
        return None, TuningReport(note=needs)
    readable = features[: len(examples.texts)].any(1).cpu()
    codes = torch.tensor(examples.codes, dtype=torch.int64)
    if cause := _objection(codes[readable].bincount(), examples, head, insists):
        if insists:
            logging.getLogger("fastfs").warning(f"the encoder was not tuned: {cause}")
        return None, TuningReport(note=cause)

    try:
        trainer = _Trainer(base, examples, names, settings.seed)
    except InputError as error:  # an unpickled encoder's files may be gone
        if insists:
            raise
        return None, TuningReport(note=str(error))
    texts, merit = examples.texts, _even_merit(head, examples)
    read = texts + list(names.values())
    order = codes.masked_fill(~readable, -1).argsort(stable=True).argsort()
    parts = [order % _FOLDS == fold for fold in range(_FOLDS)]
    runs = [*(trainer.batches(readable & ~held) for held in parts), trainer.batches(readable)]
    largest = min(1, math.sqrt(trainer.shot * len(codes.unique()) / _ENOUGH))
    shares = [round(each * largest, 2) for each in _SHARES]
    total = sum(len(batch) for run in runs for batch in run)

    with reader.stage("tuning", total + (_FOLDS * len(_SHARES) + 1) * len(read)) as advance:

        def tried(update: Update, share: float, held: Tensor) -> tuple[TunedEncoder, Fold]:
            kept = {name: x * share if name.endswith(".up") else x for name, x in update.items()}
            found = reader.read(tuned := TunedEncoder(base, kept), read, advance)
            fitted = head.fit(examples, names, found, settings.use_names)
            return tuned, Fold(held, kept, found, fitted)

        folds: dict[float, list[Fold]] = {share: [] for share in shares}
        for held, batches in zip(parts, runs, strict=False):
            update = trainer.train(batches, advance)
            for share in shares:
                folds[share].append(tried(update, share, held)[1])
            before = head.tested_by([(head, each.held) for each in folds[shares[0]]], examples)
            after = {share: _tested(head, each, examples) for share, each in folds.items()}
            share, gain = _best_share(before, after, examples)
            report = TuningReport(
                tokens=trainer.tokens, before=before.merit, after=after[share].merit
            )
            if not insists and gain < _least_gain(merit, _FOLDS - len(folds[share])):
                return None, replace(
                    report, note="a trial showed no clear gain on held-out examples"
                )
        tuned, whole = tried(trainer.train(runs[-1], advance), share, parts[0])

    report = replace(report, share=share, steps=len(runs[-1]), tokens=trainer.tokens)
    head = _tested(whole.head, folds[share], examples)
    if isinstance(head, KernelHead):
        head = replace(head, temperature=head.temperature * (1 + _CAUTION / len(texts)))
    return Tuned(tuned, whole.features, head, folds[share]), report


def _objection(sizes: Tensor, examples: Examples, head: AnyHead, insists: bool) -> str | None:
    """Say why not even a trial is to be made, if it is not. `sizes` are the classes'."""
    if (sizes >= _FEWEST_EXAMPLES).sum() < 2 or head.loo_accuracy is None:
        return f"it needs two classes with {_FEWEST_EXAMPLES} examples or more"
    if insists:
        return None
    if examples.described:
        return "it could harm the classes that have no example, and nothing can check those"
    if len(examples.classes) > _MOST_CLASSES:
        return f"it seldom helps with more than {_MOST_CLASSES} classes"
    if sizes.sum() < _FEWEST_TO_JUDGE:
        return f"it takes {_FEWEST_TO_JUDGE} examples to tell whether it helps"
    if sum(map(len, examples.texts)) > _MOST_CHARACTERS:
        return f"it is slow on over {_MOST_CHARACTERS:,} characters, so it must be asked for"
    if _even_merit(head, examples) >= _GOOD_ENOUGH:
        return "it already suits these examples"
    return None


def _evening(head: AnyHead, examples: Examples) -> Tensor:
    """Weights [tested] for the left-out examples, under which each class counts the same."""
    codes, rows = torch.tensor(examples.codes), head.left_out()[0]
    weights = 1 / codes.bincount().double()[codes[rows]]
    return torch.ones_like(weights) if examples.multi_label else weights / weights.mean()


def _even_merit(head: AnyHead, examples: Examples) -> float:
    """Plain accuracy would praise a head that always gives the commonest class."""
    if examples.multi_label:
        return head.merit
    rows, judged = head.left_out()
    right = judged.probabilities.argmax(1) == torch.tensor(examples.codes)[rows]
    return float((right * _evening(head, examples)).mean())


def _least_gain(merit: float, folds_left: int) -> float:
    """In standard errors. The better the untuned head is, the likelier tuning is to harm it."""
    return max(0, merit - _DOUBT[0]) * _DOUBT[1] - _SLACK * folds_left


def _tested(head: AnyHead, folds: list[Fold], examples: Examples) -> AnyHead:
    return head.tested_by([(fold.head, fold.held) for fold in folds], examples)


def _best_share(
    before: AnyHead, after: dict[float, AnyHead], examples: Examples
) -> tuple[float, float]:
    """The share with the least Brier score, and its gain on no tuning, in standard errors.

    That is the lesser of the gains over the examples and over the classes.
    """
    truth = label_matrix(examples).double()

    def errors(head: AnyHead) -> Tensor:
        rows, judged = head.left_out()
        return (judged.probabilities - truth[rows]).square().sum(1)

    gains = {share: errors(before) - errors(head) for share, head in after.items()}
    share = max(gains, key=lambda each: float(gains[each].mean()))
    both = torch.stack([gains[share], gains[share] * _evening(before, examples)])
    return share, float((both.mean(1) / both.std(1)).nan_to_num().min()) * math.sqrt(both.shape[1])


class _Trainer:
    """Trains updates on the examples. A row is an example's place, or a name's after them all."""

    def __init__(
        self, base: SentenceEncoder, examples: Examples, names: dict[int, str], seed: int
    ) -> None:
        with torch.inference_mode(False), torch.random.fork_rng([]):
            self.model = trainable(base)
        self.seed, self.tokens, self.codes = seed % 2**64, 0, torch.tensor(examples.codes)
        self.name_rows = {code: row for row, code in enumerate(names, len(examples.texts))}
        self.texts, self.lengths = base.openings([*examples.texts, *names.values()], _TOKENS_A_TEXT)
        labels = label_matrix(examples, names)
        # Texts with no label are alike too.
        self.labels = torch.cat([labels, ~labels.any(1, keepdim=True)], 1)
        # Steps draw equally from each class, so a small one is soon learned by heart.
        self.shot = float(self.codes.unique(return_counts=True)[1].median())
        if examples.multi_label:
            self.shot = len(examples.texts) / len(self.codes.unique())
        self.steps, self.rate, self.temperature = (
            float(np.interp(math.log(self.shot), np.log(_SHOTS), ends))
            for ends in (_STEPS, _RATES, _TEMPERATURES)
        )

    def batches(self, kept: Tensor) -> list[list[int]]:
        """Each step's rows: equally many of the `kept` examples from some classes, and their names.

        Every run takes as many steps, so that the folds' encoders are as sure as the last one.
        """
        generator = torch.Generator().manual_seed(self.seed)
        groups = {
            code: (kept & (self.codes == code)).nonzero()[:, 0].tolist()
            for code in self.codes[kept].unique().tolist()
        }

        def draw(items: list[int], count: int) -> list[int]:
            return [items[i] for i in torch.randperm(len(items), generator=generator)[:count]]

        found, left = list[list[int]](), MAX_TOKENS
        while len(found) < round(self.steps):
            codes = draw(list(groups), _CLASSES_A_STEP)
            shot = round(_TEXTS_A_STEP / len(codes))
            rows = [row for code in codes for row in draw(groups[code], shot)]
            rows += [self.name_rows[code] for code in codes if code in self.name_rows]
            if (left := left - sum(self.lengths[row] for row in rows)) < 0:
                break
            found.append(rows)
        return found

    @torch.inference_mode(False)
    @torch.enable_grad()
    def train(self, batches: list[list[int]], advance: Callable[[int], None]) -> Update:
        """A new update. The rate rises over a tenth of the steps, and then falls to zero."""
        self.model.reset_parameters(torch.Generator().manual_seed(self.seed))
        optimizer, steps = torch.optim.AdamW(self.model.parameters()), len(batches)
        for step, rows in enumerate(batches):
            ramp = min(1, (step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps))
            optimizer.param_groups[0]["lr"] = self.rate * ramp
            optimizer.zero_grad()
            with no_autocast(next(self.model.parameters())):
                vectors = self.model([self.texts[row] for row in rows])
                _contrastive_loss(
                    vectors, self.labels[rows].to(vectors), self.temperature
                ).backward()
            optimizer.step()
            self.tokens += sum(self.lengths[row] for row in rows)
            advance(len(rows))
        return {name: each.to("cpu", copy=True) for name, each in self.model.state_dict().items()}


def _contrastive_loss(vectors: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Draws each of the centred `vectors` [n,d] toward those that share its `labels` [n,classes].

    This is the supervised contrastive loss of Khosla et al. (2020).
    """
    units = F.normalize(vectors - vectors.mean(0))
    own = torch.eye(len(units), dtype=torch.bool, device=units.device)
    logits = (units @ units.T / temperature).masked_fill(own, -1e4)
    return F.cross_entropy(logits, F.normalize((labels @ labels.T).masked_fill(own, 0), p=1))
