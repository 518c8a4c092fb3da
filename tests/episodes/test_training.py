import pytest
import torch
import torch.nn.functional as F

from fastfs import EpisodeSampler, InputError, VariableSampler, backend, evaluate
from fastfs.episodes import Schedule, train
from fastfs.episodes.model import EpisodeModel
from fastfs.episodes.training import training_step
from fastfs.nn import RidgeHead

LABELS = torch.arange(480) % 16
SAMPLERS = [
    EpisodeSampler(LABELS, way=4, shot=2, query=8, classes=classes)
    for classes in (range(10), range(10, 16))
]


class Weighted(torch.nn.Module):
    """Has to learn that only the first four of 24 features tell classes apart."""

    def __init__(self, interrupt_at=None):
        super().__init__()
        torch.manual_seed(0)
        self.features = 2 * torch.randn(480, 24)
        self.features[:, :4] = torch.randn(16, 4)[LABELS]
        self.weights, self.head = torch.nn.Parameter(torch.ones(24)), RidgeHead()
        self.steps, self.interrupt_at = 0, interrupt_at

    def forward(self, batch):
        self.steps += self.training
        if self.training and self.steps == self.interrupt_at:
            self.weights.data.zero_()
            raise KeyboardInterrupt
        x, z = (self.features[rows] * self.weights for rows in batch[1:])
        return self.head(x, torch.arange(8) // 2, z, way=4)


def schedule(**options):
    return Schedule(**{"learning_rate": 0.03, "validate_every": 20, "max_steps": 110} | options)


def validation_accuracy(model):
    return evaluate(model, SAMPLERS[1], episodes=Schedule.validation_episodes).mean


def test_it_learns_and_ends_with_the_best_weights():
    model = Weighted()
    before = validation_accuracy(model)
    report = train(model, *SAMPLERS, schedule=schedule())
    assert report.steps == 110 and not report.interrupted
    assert validation_accuracy(model) == report.best_accuracy > before + 0.2


def test_it_stops_when_validation_stalls():
    report = train(Weighted(), *SAMPLERS, schedule=schedule(learning_rate=1e-12, patience=2))
    assert (report.best_step, report.steps) == (0, 40)


def test_an_interrupt_keeps_the_best_weights():
    model = Weighted(interrupt_at=50)
    report = train(model, *SAMPLERS, schedule=schedule())
    assert report.interrupted and report.best_step == 40
    assert validation_accuracy(model) == report.best_accuracy


@pytest.mark.parametrize("size", [1, 3])
def test_unsolvable_episodes_are_left_out_and_counted(size):
    model = Weighted()
    model.features[0] = torch.nan
    spoiled = int((torch.cat(SAMPLERS[0].sample(0, 40 * size)[1:], 1) == 0).sum())
    with pytest.warns(RuntimeWarning, match=f"{spoiled} of {40 * size} training episodes"):
        report = train(model, *SAMPLERS, schedule=schedule(max_steps=40, batch_size=size))
    assert report.unsolved == spoiled > 0 and report.best_step > 0


def test_the_other_episodes_of_a_step_still_teach():
    batch = SAMPLERS[0].sample(0, 2)
    both, alone = Weighted(), Weighted()
    rows = torch.cat(batch[1:], 1).tolist()
    both.features[min(set(rows[0]) - set(rows[1]))] = torch.nan
    assert training_step(both, torch.optim.SGD(both.parameters(), 2.0), batch).isnan()
    training_step(alone, torch.optim.SGD(alone.parameters(), 1.0), SAMPLERS[0].sample(1, 1))
    torch.testing.assert_close(both.state_dict(), alone.state_dict())
    assert (alone.weights != 1).any()


class NanGradient(Weighted):
    def forward(self, batch):
        return super().forward(batch) + (self.weights - self.weights.detach()).square().sum().sqrt()


class NanLogits(Weighted):
    def forward(self, batch):
        logits = super().forward(batch)
        return (logits - 9).log() if self.steps >= 3 else logits


class NanLoss(Weighted):
    def training_loss(self, batch):
        return self.weights.sum() * torch.nan


@pytest.mark.parametrize(
    ("kind", "cause"),
    [(NanGradient, "gradient of weights"), (NanLogits, "log made NaN"), (NanLoss, "loss is NaN")],
)
def test_any_other_nan_stops_training(kind, cause):
    with pytest.raises(InputError, match=cause):
        train(model := kind(), *SAMPLERS, schedule=schedule())
    assert model.weights.isfinite().all()


@pytest.mark.filterwarnings("ignore:.*could not be solved")
def test_training_classes_that_solve_nothing_are_refused():
    model = Weighted()
    model.features[LABELS < 10] = torch.nan
    with pytest.raises(InputError, match="no training episode"):
        train(model, *SAMPLERS, schedule=schedule(max_steps=3))


def test_sparse_gradients_train_as_dense_ones():
    class Rows(Weighted):
        def __init__(self, sparse):
            super().__init__()
            self.rows = torch.nn.Embedding(480, 24, sparse=sparse)

        def forward(self, batch):
            return self.head(self.rows(batch.support), torch.arange(8) // 2, self.rows(batch.query))

    sparse, dense = Rows(True), Rows(False)
    for model in (sparse, dense):
        assert train(model, SAMPLERS[0], SAMPLERS[0], schedule=schedule(max_steps=20)).best_step
    torch.testing.assert_close(sparse.state_dict(), dense.state_dict())


class ByPlace(torch.nn.Module):
    """It can learn only from the queries' positions, or from labels that it is handed."""

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.eye(4).repeat_interleave(8, 0))
        self.right = []

    def forward(self, batch):
        guesses = self.logits.argmax(1).expand_as(batch.query)
        self.right.append((batch.classes.gather(1, guesses) == LABELS[batch.query]).float().mean())
        told = getattr(batch, "query_labels", 0 * batch.query)
        return self.logits + 9 * torch.eye(4)[told] * told.any()


@pytest.mark.parametrize(
    "sampler", [SAMPLERS[0], VariableSampler(LABELS, way=4, shot=(1, 2), queries=32)]
)
def test_a_model_learns_nothing_from_the_queries_order(sampler):
    report = train(model := ByPlace(), sampler, sampler, schedule=schedule(max_steps=40))
    assert report.best_accuracy < 0.3 and sum(model.right) / len(model.right) < 0.3


def test_a_models_own_loss_gets_shuffled_queries_with_their_labels():
    class OwnLoss(ByPlace):
        def training_loss(self, batch):
            assert torch.equal(batch.classes.gather(1, batch.query_labels), LABELS[batch.query])
            assert (batch.query_labels.diff() < 0).any()
            return self.logits.sum()

    assert train(OwnLoss(), *SAMPLERS, schedule=schedule(max_steps=3)).steps == 3


@pytest.mark.filterwarnings("ignore:.*could not be solved")
def test_a_model_that_solves_nothing_is_refused():
    model = Weighted()
    model.features[:] = torch.inf
    with pytest.raises(ValueError, match="no validation episode"):
        train(model, *SAMPLERS)


@pytest.mark.parametrize("rate", [0, float("nan"), "0.1", None])
def test_a_bad_schedule_is_refused(rate):
    with pytest.raises(InputError, match="learning_rate"):
        Schedule(learning_rate=rate)


@pytest.mark.parametrize(
    "name", ["model", "sampler", "validation", "schedule", "progress", "checkpoint"]
)
def test_an_argument_of_the_wrong_type_is_named(name):
    given = {"model": Weighted(), "sampler": SAMPLERS[0], "validation": SAMPLERS[1]}
    with pytest.raises(InputError, match=f"{name} must be"):
        train(**given | {name: "run"})


def test_an_inherited_loss_does_not_show_a_model_its_queries_labels():
    class Peeking(Weighted, EpisodeModel):
        def forward(self, batch):
            assert not hasattr(batch, "query_labels")
            return super().forward(batch)

    assert train(Peeking(), *SAMPLERS, schedule=schedule(max_steps=2)).steps == 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda z: F.normalize((1e3 * z).exp(), p=1, dim=2), "exp"),
        (lambda z: z.masked_fill(z < 9, -torch.inf).softmax(2), "masked_fill"),
        (lambda z: (z - 9).sqrt(), "sqrt"),
        (lambda z: RidgeHead()((1e3 * z).exp(), torch.arange(z.shape[1]) % 4, z, way=4), "exp"),
    ],
)
def test_a_models_own_nan_is_never_taken_for_an_unsolved_episode(spoil, cause):
    class Spoiled(Weighted):
        def forward(self, batch):
            return spoil(super().forward(batch))

    model = Spoiled()
    with pytest.raises(InputError, match=f"the model's {cause} made NaN"):
        evaluate(model, SAMPLERS[1], episodes=5)
    with pytest.raises(InputError, match=f"the model's {cause} made NaN"):
        training_step(model, torch.optim.SGD(model.parameters(), 1.0), SAMPLERS[0].sample(0, 2))


def test_logits_that_overflow_stop_training():
    class Overflowing(Weighted):
        def forward(self, batch):
            return (1e3 * super().forward(batch)).exp()

    with pytest.raises(InputError, match="the model's exp made NaN or infinity"):
        train(Overflowing(), *SAMPLERS, schedule=schedule())


@pytest.mark.parametrize("name", ["auto", "reference"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30])
def test_features_that_ridge_cannot_solve_are_not_blamed_on_the_model(name, value):
    model = Weighted()
    model.features[::60] = value
    with backend(name), pytest.warns(RuntimeWarning, match="could not be solved"):
        assert 0 < train(model, *SAMPLERS, schedule=schedule(max_steps=10)).unsolved < 10
