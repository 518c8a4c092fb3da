"""Peak memory of scoring millions of uneven episodes, with their classes and the hardest of them.

python -m bench.speed.many_episodes
"""

import sys

import torch

import fastfs
from bench import results, timer

LIMIT = 10**9  # bytes, PyTorch included


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--episodes", type=int, default=10_000_000)
    parser.add_argument("--width", type=int, default=8, help="of the features")
    parser.add_argument("--queries", type=int, default=15, help="in an episode")
    options = parser.parse_args()
    torch.manual_seed(0)
    labels = torch.arange(20_000) % 20
    features = torch.randn(20_000, options.width) + torch.randn(20, options.width)[labels]
    sampler = fastfs.VariableSampler(
        labels, way=(2, 5), shot=(1, 3), queries=options.queries, dirichlet=2.0
    )
    spent = timer.once(fastfs.evaluate, features, sampler, episodes=options.episodes, by_class=True)
    result = spent.result
    print(result, "on", result.backend)
    print(f"The lowest class has {min(result.class_accuracies.values()):.1%}.")
    print(f"The hardest episode is number {result.hardest(1)[0]['episode']:,}.")
    peak, header = timer.peak_bytes(), ["Episodes", "Features", "Peak memory", "CPU time"]
    row = [
        f"{options.episodes:,}",
        options.width,
        f"{peak / 1e6:.0f} MB",
        f"{spent.cpu_seconds:.0f} s",
    ]
    results.report(options, "speed/many-episodes", header, [row], keys=2)
    if peak > LIMIT:
        sys.exit(f"The peak is over the limit of {LIMIT / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
