"""The ops and modules of `fastfs profile` that bench.speed.ops does not race."""

import torch

from bench import timer
from bench.speed.surveyed import Case
from fastfs.profiling.data import TARGETS, RandomData, shape_for
from fastfs.profiling.workloads import WORKLOADS

SMALL = {"batch": 1, "way": 3, "shot": 4, "query": 10, "width": 200, "length": 20}
LARGE = {"batch": 2, "way": 24, "shot": 8, "query": 10, "width": 512, "length": 40}
WITH_BACKWARD = ("ridge_solve", "ridge_path", "kernel_ridge_solve", "path", "BiLSTMScorer")
HEADS = ("LogisticHead", "soft-kmeans", "BDCSPNHead", "LaplacianShotHead", "tim", "AlphaTIMHead")
HEADS += ("PaddleHead", "PTMAPHead")


def cases(large, folder):
    for target in (*WITH_BACKWARD, *HEADS):
        sizes = {k: v for k, v in (LARGE if large else SMALL).items() if k in TARGETS[target][1]}
        work = WORKLOADS[target](
            RandomData(shape_for(target, **sizes), torch.float32, timer.CPU, 0)
        )
        shape = "{batch} x {way}-way {shot}-shot".format(**sizes)
        for backward in [False, True][: 1 + (target in WITH_BACKWARD)]:
            name, theirs = target + " with backward" * backward, work.plain_calls(backward).values()
            yield Case(name, shape, work.call(backward), "plain PyTorch", *theirs)
