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


def test_spare_room_holds_zeros(device):
    """Only a GPU or a compiled graph leaves any, so the operator is called directly."""
    given = torch.arange(1, 6), offsets_of([2, 3]), torch.tensor([1, 0]), offsets_of([3, 2])
    got = torch.ops.fastfs.gather(*(t.to(device) for t in given), 8)
    assert got.tolist() == [3, 4, 5, 1, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("offsets", "document", "length", "error", "message"),
    [
        ([0, 4], 1, 4, IndexError, "table of 1 rows; found 1"),
        ([0, 4], -1, 4, IndexError, "table of 1 rows; found -1"),
        ([1, 5], 0, 4, ValueError, "between 0 and the number of ids"),
        ([-1, 3], 0, 4, ValueError, "between 0 and the number of ids"),
        ([0, 4], 0, 5, ValueError, "between 0 and 4 tokens"),
    ],
)
def test_the_kernel_stays_in_bounds(cpu_kernels, offsets, document, length, error, message):
    """Through the operator: `gather_documents` would stop a bad document before the kernel."""
    given = torch.arange(4), torch.tensor(offsets), torch.tensor([document]), offsets_of([length])
    with pytest.raises(error, match=message):
        torch.ops.fastfs.gather(*given, 4)
