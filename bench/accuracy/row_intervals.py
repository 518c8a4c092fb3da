"""How often each interval covers the accuracy on new rows, in simulated studies.

    python -m bench.accuracy.row_intervals

A false star is one on the difference between two equally good sets of features of the same rows.
"""

from statistics import fmean

import torch

import fastfs
from bench import results
from fastfs.compare import difference

CLASSES = 8
TRUTH = 50_000, 100_000  # the rows a class and the episodes that give the true accuracy
# Rows a class, shot, head, and episodes.
DESIGNS = [
    (20, 5, "nearest", 1000),
    (100, 1, "ridge", 1000),
    (500, 5, "ridge", 200),
    (100, 1, "soft-kmeans", 200),
]


def pool(rows):
    """New rows of the same Gaussian classes."""
    labels = torch.arange(CLASSES * rows) // rows
    return torch.randn(len(labels), CLASSES) + 2 * torch.eye(CLASSES)[labels], labels


def simulate(rows, shot, head, episodes, studies, resamples):
    def tested(features, labels, seed, episodes=episodes, **options):
        sampler = fastfs.EpisodeSampler(labels, shot=shot, query=5, seed=seed)
        return fastfs.evaluate(features, sampler, head=head, episodes=episodes, **options)

    def coverage(found, name):
        covered = fmean(abs(each.mean - truth) < getattr(each, name) for each in found)
        return f"{100 * covered:.1f} (± {100 * fmean(getattr(each, name) for each in found):.2f})"

    truth, found, halved, gaps, copied = tested(*pool(TRUTH[0]), 0, TRUTH[1]).mean, [], [], [], []
    for seed in range(studies):
        features, labels = pool(rows)
        found.append(tested(features, labels, seed, by_row=True))
        halved.append(tested(features, labels, seed, resamples=resamples))
        gaps.append(difference(found[-1], tested(*pool(rows), seed, by_row=True)))
        bootstrap = labels * rows + torch.randint(rows, labels.shape)
        copied.append(tested(features[bootstrap], labels, seed).mean - found[-1].mean)
    return [
        f"{rows} rows, {shot}-shot, {head}, {episodes:,} episodes",
        coverage(found, "ci95"),
        coverage(found, "ci95_rows"),
        coverage(halved, "ci95_rows"),
        f"{100 * fmean(abs(each.mean) > each.ci95_rows for each in gaps):.1f}",
        f"{100 * fmean(copied):.2f}",
    ]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--resamples", type=int, default=10)
    options = parser.parse_args()
    torch.manual_seed(0)
    rows = [simulate(*design, options.studies, options.resamples) for design in DESIGNS]
    header = ["Rows per class, and test", "`ci95` covers", "`ci95_rows` covers"]
    header += ["With resamples", "False stars", "Points that a bootstrap adds to the accuracy"]
    results.report(options, "accuracy/row-intervals", header, rows)


if __name__ == "__main__":
    main()
