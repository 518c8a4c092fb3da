import pytest
import torch

from fastfs import EpisodeSampler, InputError, evaluate
from fastfs.episodes import Schedule, train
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


def test_an_unsolvable_episode_does_not_poison_the_weights():
    model = Weighted()
    model.features[0] = torch.nan
    assert train(model, *SAMPLERS, schedule=schedule()).best_step > 20
    assert model.weights.isfinite().all()


@pytest.mark.filterwarnings("ignore:.*could not be solved")
def test_a_model_that_solves_nothing_is_refused():
    model = Weighted()
    model.features *= 1e30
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
    with pytest.raises(InputError, match=f"`{name}=` must be"):
        train(**given | {name: "run"})
