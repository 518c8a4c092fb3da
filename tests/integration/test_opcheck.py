"""torch.library.opcheck on each registered operator, with the arguments that real calls give it."""

from functools import cache

import pytest
import torch
from integration.cases import case, with_gradients
from torch.utils._python_dispatch import TorchDispatchMode

import fastfs
import fastfs.nn
from fastfs.ops import selftest
from fastfs.ops.encoder.cpu import ENGINES
from fastfs.ops.gather.function import gather_documents
from fastfs.ops.signal.function import token_signal

OPERATORS = sorted(
    name.removeprefix("fastfs::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("fastfs::")
)
KEPT_ENGINES = {}  # a recorded call of the encoder holds only its engine's key


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "fastfs":
            KEPT_ENGINES.update(ENGINES)
            self.calls.setdefault(operator.name().removeprefix("fastfs::"), []).append(args)
        return operator(*args, **(kwargs or {}))


@cache
def recorded_calls():
    with Recorder() as recorder:
        for name in (
            "ridge_solve",
            "ridge_predict",
            "ridge_path",
            "ridge_loo",
            "ridge_loo_dual",
            "RidgeHead",
            "PrototypeHead",
            "NearestNeighborHead",
            "AttentionPool",
            "attention_pool",
            "attention_pool_ids",
            "ragged_attention",
            "bilstm_score",
        ):
            with_gradients(*case(name))
        table, _, offsets, ids = case("attention_pool_ids")[1]
        token_signal(table, ids, offsets, torch.randn(len(offsets) - 1, 2, 6))
        gather_documents(ids, offsets, torch.tensor([3, 0]), 5)
        sampler = fastfs.EpisodeSampler(torch.arange(12) % 3, way=2, shot=2, query=1)
        sampler.sample(3, 2)
        for head in ("ridge", "logistic", "soft-kmeans", "tim", "bd-cspn", "laplacian-shot"):
            fastfs.evaluate(torch.randn(12, 4), sampler, episodes=3, head=head)
        for op in ("choices", "signatures", "encoder"):
            selftest.error(op, "auto", torch.device("cpu"))
    return recorder.calls


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name):
    differentiable = name == "product" or f"{name}_backward" in OPERATORS
    for arguments in recorded_calls()[name]:
        arguments = tuple(
            a.detach().nan_to_num().requires_grad_(differentiable and a.is_floating_point())
            if isinstance(a, torch.Tensor)
            else a
            for a in arguments
        )
        results = torch.library.opcheck(getattr(torch.ops.fastfs, name).default, arguments)
        assert set(results.values()) == {"SUCCESS"}
