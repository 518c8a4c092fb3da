"""Peak memory of scoring millions of uneven episodes, with their classes and the hardest of them.

python -m bench.many_episodes
"""

import argparse
import resource
import sys
import time

import torch

import fastfs

LIMIT = 10**9  # bytes, PyTorch included


def main():
    parser = argparse.ArgumentParser(description=__doc__)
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
    began = time.process_time()
    result = fastfs.evaluate(features, sampler, episodes=options.episodes, by_class=True)
    print(result, "on", result.backend)
    print(f"The lowest class has {min(result.class_accuracies.values()):.1%}.")
    print(f"The hardest episode is number {result.hardest(1)[0]['episode']:,}.")
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{time.process_time() - began:.0f} CPU seconds, and a peak of {peak / 1e6:.0f} MB.")
    sys.exit(peak > LIMIT)


if __name__ == "__main__":
    main()
