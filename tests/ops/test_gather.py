import pytest
import torch
from oracles import offsets_of, trials

from fastfs.ops.gather.function import gather_documents


def test_documents_come_out_in_the_order_asked(device):
    for rng in trials(20):
        lengths = [rng.choice([0, 1, 7, 8, 40]) for _ in range(rng.randint(1, 30))]
        ids = torch.randint(1000, (sum(lengths),))
        chosen = [rng.randrange(len(lengths)) for _ in range(rng.randint(1, 50))]
        given = (t.to(device) for t in (ids, offsets_of(lengths), torch.tensor(chosen)))
        got, offsets = gather_documents(*given, max(lengths))
        want = torch.cat([ids.split(lengths)[i] for i in chosen])
        assert offsets.tolist() == offsets_of([lengths[i] for i in chosen]).tolist()
        assert got[: len(want)].tolist() == want.tolist()
        assert not got[len(want) :].any()


@pytest.mark.parametrize(("offsets", "document"), [([0, 4], 1), ([0, 4], -1), ([0, 9], 0)])
def test_nothing_is_read_out_of_bounds(cpu_kernels, offsets, document):
    with pytest.raises((IndexError, ValueError, RuntimeError)):
        gather_documents(torch.arange(4), torch.tensor(offsets), torch.tensor([document]), 9)
