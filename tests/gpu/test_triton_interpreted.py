"""What a GPU would do and Triton's interpreter does not: TF32, stray addresses and races."""

import numpy as np
import oracles
import pytest
import torch
from gpu import workloads

import fastfs
from fastfs import ops
from fastfs.episodes.training import training_step

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(
    not triton.knobs.runtime.interpret, reason="TRITON_INTERPRET=1 is not set"
)


class StrictGpu:
    """Cuts the operands of products to TF32, and checks every address.

    Threads see one another's stores only after a barrier, and programs never do.
    """

    def __init__(self, monkeypatch):
        from triton.runtime import interpreter

        self.launches = 0
        for owner, name, before in [
            (interpreter.GridExecutor, "__call__", self.launch),
            (interpreter.InterpreterBuilder, "set_grid_idx", self.next_program),
            (interpreter.InterpreterBuilder, "create_barrier", self.barrier),
            (interpreter.InterpreterBuilder, "create_masked_load", self.load),
            (interpreter.InterpreterBuilder, "create_masked_store", self.store),
            (interpreter.InterpreterBuilder, "create_dot", self.dot),
        ]:
            monkeypatch.setattr(owner, name, self.hooked(getattr(owner, name), before))

    @staticmethod
    def hooked(method, before):
        def call(self, *given, **named):
            return method(self, *(before(*given) or given), **named)

        return call

    def launch(self, *arguments):
        storages = [t.untyped_storage() for t in arguments if isinstance(t, torch.Tensor)]
        self.extents = [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
        self.of_others, self.own, self.unseen = set(), set(), set()
        self.launches += 1

    def next_program(self, *_):
        self.of_others |= self.own
        self.own, self.unseen = set(), set()

    def barrier(self, *_):
        self.unseen = set()

    def addresses(self, pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        inside = [(used >= start) & (used < end) for start, end in self.extents]
        assert np.any(inside, 0).all(), "an address outside every argument"
        used = set(used.tolist())
        assert not used & self.of_others, "another program stored here"
        return used

    def load(self, pointers, mask, *_):
        assert not self.addresses(pointers, mask) & self.unseen, "no barrier since the store"

    def store(self, pointers, value, mask, *_):
        stored = self.addresses(pointers, mask)
        assert not stored & self.unseen, "no barrier between two stores"
        self.own |= stored
        self.unseen |= stored

    def dot(self, a, b, *rest):
        if a.data.dtype == np.float64:
            return None
        cut = (type(t)((t.data.view(np.int32) & -0x2000).view(np.float32), t.dtype) for t in (a, b))
        return *cut, *rest


@pytest.fixture
def gpu(monkeypatch):
    return StrictGpu(monkeypatch)


def assert_as_reference(gpu, case, **changes):
    with fastfs.backend("reference"):
        want = workloads.run(case, "cpu", **changes)
    with fastfs.backend("triton"):
        workloads.assert_same(workloads.run(case, "cpu", **changes), want)
    assert gpu.launches


@pytest.mark.parametrize("name", workloads.EVERY)
def test_kernels_are_exact_in_bounds_and_free_of_races(gpu, name):
    assert_as_reference(gpu, workloads.EVERY[name])


def test_a_missing_barrier_is_noticed(gpu, monkeypatch):
    from triton.runtime.interpreter import InterpreterBuilder

    monkeypatch.setattr(InterpreterBuilder, "create_barrier", lambda *_: None)
    with pytest.raises(Exception, match="no barrier"), fastfs.backend("triton"):
        workloads.ridge("cpu", batch=1, n=3, d=4, q=2)


@pytest.mark.parametrize(("n", "d"), [(3, 4), (6, 4)])
def test_many_queries_go_to_blas(gpu, n, d):
    assert_as_reference(gpu, workloads.USUAL["ridge"], n=n, d=d, q=1030)


@pytest.mark.parametrize(("n", "d", "q"), [(5, 20, 3), (20, 3, 3), (5, 6, 0), (3, 4, 1030)])
def test_episodes_that_need_float64(gpu, n, d, q):
    case = workloads.USUAL["ridge"]
    assert_as_reference(gpu, case, batch=1, n=n, d=d, c=2, q=q, masked=True, offset=3000)


def test_bilstm_programs_take_sorted_documents_in_turn(gpu, monkeypatch):
    monkeypatch.setattr("fastfs.ops.bilstm.triton._WORTH_SORTING", 10)
    monkeypatch.setattr("fastfs.ops.bilstm.triton._MOST_PROGRAMS", 4)
    assert_as_reference(gpu, workloads.USUAL["bilstm"], lengths=[1, 3, 0, 2] * 13, learned=True)


@pytest.mark.parametrize("head", ["ridge", "nearest"])
def test_episodes_are_scored_in_several_launches(gpu, monkeypatch, head):
    monkeypatch.setattr("fastfs.ops.episodes.triton._BYTES_AT_ONCE", 3000)
    case = workloads.USUAL["episodes"]
    assert_as_reference(gpu, case, count=7, way=3, shot=2, query=9, d=12, head=head)
    assert gpu.launches > 1


@pytest.mark.parametrize("n", [25, 100])
@pytest.mark.parametrize("rank", [1, 12])
def test_ill_conditioned_ridge_is_as_exact_as_lapack(gpu, n, rank):
    torch.manual_seed(0)
    batch = 8  # one problem's rounding error is luck, and differs between BLAS builds
    points = torch.randn(batch, n + 9, rank) @ torch.randn(batch, rank, 104)
    points += torch.randn_like(points) / 30
    x, y, query = points[:, :n], torch.randn(batch, n, 3), points[:, n:]
    want = oracles.ridge(x.double(), y.double(), query.double(), 1.0)
    lapack = query @ (
        x.mT @ torch.cholesky_solve(y, torch.linalg.cholesky(x @ x.mT + torch.eye(n)))
    )
    with fastfs.backend("triton"):
        assert (ops.ridge_predict(x, y, query, 1.0) - want).norm() < 3 * (lapack - want).norm()


def test_the_signature_model_trains_in_step_with_the_cpu(gpu):
    found = []
    for name in ("triton", "auto"):
        with fastfs.backend(name):
            model, sampler = workloads.signature_model("cpu")
            before = [weight.detach().clone() for weight in model.parameters()]
            optimizer = torch.optim.SGD(model.parameters(), 1.0)
            losses = [training_step(model, optimizer, sampler.sample(2 * i, 2)) for i in range(3)]
        moves = [
            (now - then).flatten() for now, then in zip(model.parameters(), before, strict=True)
        ]
        found.append([torch.stack(losses), torch.cat(moves).detach()])
    workloads.assert_same(*found)
    assert gpu.launches >= 3 * 9
