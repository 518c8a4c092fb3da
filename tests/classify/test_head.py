from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fastfs.classify.heads import kernel as solver
from fastfs.classify.heads.self_training import self_train
from fastfs.classify.heads.single import Rows, calibrate, fit_head, link

NO_NAMES = Rows(torch.zeros(0, 32), torch.zeros(0, dtype=torch.int64))


def clusters(way, shot, seed, spread=1.3):
    centres = torch.randn(way, 32, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(way).repeat(shot)
    noise = torch.randn(len(labels), 32, generator=torch.Generator().manual_seed(seed))
    return Rows(F.normalize(centres[labels] + spread * noise), labels)


def gaussian(left, right, gamma):
    return (-gamma * torch.cdist(left.double(), right.double()) ** 2 / 2).exp()


def test_the_estimate_is_that_of_refitting_without_each_example():
    rows = clusters(6, 4, seed=1, spread=2.0)
    fitted = fit_head(rows, NO_NAMES, 6, None)
    kernel, correct = gaussian(rows.features, rows.features, fitted.gamma), 0
    for out in range(24):
        kept = torch.arange(24) != out
        system = kernel[kept][:, kept] + fitted.lam * torch.eye(23)
        weights = torch.linalg.solve(system, F.one_hot(rows.labels[kept]).double())
        correct += int((kernel[out, kept] @ weights).argmax() == rows.labels[out])
    assert 0 < correct < 24 and fitted.loo_accuracy == correct / 24


@pytest.mark.parametrize("shot", [5, 10])
def test_77_classes_get_calibrated_probabilities(shot):
    test = clusters(77, 30, seed=2)
    fitted = fit_head(clusters(77, shot, seed=1), NO_NAMES, 77, None)
    confidence, labels = fitted.probabilities(test.features).max(1)
    gaps = (labels == test.labels).double() - confidence
    assert confidence.mean() > 0.5
    assert (confidence * 15).long().bincount(gaps).abs().sum() / len(gaps) < 0.05


def test_the_temperature_minimises_the_penalised_loss():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(5, (200,), generator=generator)
    noise = torch.randn(200, 5, generator=generator)
    scores = torch.stack([0.01 * (F.one_hot(labels) + noise), noise, 1.0 * F.one_hot(labels)])
    for each, scale, loss in zip(scores, *calibrate(scores, labels), strict=True):
        scales = torch.logspace(-2, 2, 400)
        fits = [F.cross_entropy(s * link(each), labels, reduction="sum") for s in scales]
        losses = torch.stack(fits) + 4 * (scales / 4 - 1 - (scales / 4).log())
        assert float(scale) == pytest.approx(float(scales[losses.argmin()]), rel=0.03)
        assert float(loss) == pytest.approx(float(losses.min()), abs=0.05)


def test_wrong_labels_raise_the_penalty():
    clean = clusters(4, 60, seed=1, spread=0.5)
    noisy = Rows(
        clean.features, clean.labels.where(torch.arange(240) % 3 > 0, clean.labels.roll(1))
    )
    assert fit_head(noisy, NO_NAMES, 4, None).lam > fit_head(clean, NO_NAMES, 4, None).lam


def test_more_rows_than_centres(monkeypatch):
    rows, test = clusters(8, 100, seed=1, spread=2.0), clusters(8, 200, seed=2, spread=2.0)

    def accuracy(fitted):
        return (fitted.probabilities(test.features).argmax(1) == test.labels).double().mean()

    exact, first = (fit_head(each, NO_NAMES, 8, None) for each in (rows, rows.take(slice(160))))
    monkeypatch.setattr(solver, "MAX_CENTRES", 160)
    fitted = fit_head(rows, NO_NAMES, 8, None)
    assert len(fitted.centres) == 160
    assert accuracy(fitted) > max(accuracy(exact) - 0.02, accuracy(first))


def test_with_every_row_a_centre_both_solvers_agree():
    rows = clusters(5, 8, seed=1)
    kernel, targets = gaussian(rows.features, rows.features, 2.0), F.one_hot(rows.labels)
    by_row = kernel.float().__getitem__, targets.float().__getitem__
    problem = (*by_row, torch.arange(40), torch.tensor([7]), 0.3)
    exact, on_centres = solver._solve_exactly(*problem), solver._solve_on_centres(*problem)
    torch.testing.assert_close(on_centres, exact, atol=1e-3, rtol=0)


def test_a_few_more_rows_than_centres_are_solved_exactly(monkeypatch):
    rows = clusters(8, 25, seed=1)
    exact = fit_head(rows, NO_NAMES, 8, None)
    monkeypatch.setattr(solver, "MAX_CENTRES", 160)
    assert fit_head(rows, NO_NAMES, 8, None).coefficients.equal(exact.coefficients)


def test_with_one_example_per_class_the_names_are_tested_on_the_examples():
    def fitted(spread, names=None):
        names = names or clusters(40, 1, seed=3, spread=spread)
        return fit_head(clusters(40, 1, seed=1, spread=spread), names, 40, None)

    clear, vague = fitted(0.8), fitted(1.6)
    assert clear.uses_names and vague.uses_names and clear.temperature < vague.temperature
    names = clusters(40, 1, seed=3)
    misleading = fitted(0.8, Rows(-names.features, names.labels))
    assert not misleading.uses_names and misleading.temperature == pytest.approx(0.25 * 41 / 40)


def test_names_that_beat_chance_serve_beside_few_single_examples():
    heads = (
        fit_head(clusters(3, 1, seed, spread=1.5), clusters(3, 1, 99, spread=0.5), 3, None)
        for seed in range(1, 11)
    )
    assert all(head.uses_names for head in heads)


def test_names_alone_stay_calibrated_after_learning_from_a_pool():
    names, new = clusters(20, 1, seed=1, spread=0.7), clusters(20, 50, seed=2)
    alone = fit_head(names, NO_NAMES, 20, None, described=20)
    pooled = self_train(alone, names, NO_NAMES, 20, clusters(20, 50, seed=3).features)[0]
    sureness, guesses = pooled.probabilities(new.features).max(1)
    assert abs(sureness.mean() - (guesses == new.labels).double().mean()) < 0.1


def test_a_text_that_was_learned_from_seems_no_surer_than_a_new_one():
    examples, pool, new = (
        clusters(6, shot, seed, 2.0) for seed, shot in enumerate((4, 15, 200), 1)
    )
    head = self_train(fit_head(examples, NO_NAMES, 6, None), examples, NO_NAMES, 0, pool.features)[
        0
    ]

    def gap(head):
        own, other = (head.probabilities(each.features).amax(1).mean() for each in (pool, new))
        return own - other

    assert abs(gap(head)) < 0.05 < gap(replace(head, cautions=None))
