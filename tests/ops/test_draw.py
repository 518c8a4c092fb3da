import pytest
import torch
from oracles import offsets_of, trials

from fastfs.ops.bits import below
from fastfs.ops.draw.function import STREAM_VERSION, draw

WRAP = 2**64 - 1


def derive(key, counter):
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) & WRAP
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & WRAP
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & WRAP
    return bits ^ bits >> 31


def shuffled(key, size, take):
    items = list(range(size))
    for step in range(take):
        target = step + (derive(key, step) * (size - step) >> 64)
        items[step], items[target] = items[target], items[step]
    return items[:take]


def oracle(sizes, seed, index, way, shot, query):
    """A textbook Fisher-Yates shuffle on Python's integers."""
    episode = derive(derive(seed & WRAP, 0), index & WRAP)
    classes = shuffled(derive(episode, 0), len(sizes), way)
    support, queries = [], []
    for slot, chosen in enumerate(classes):
        picks = shuffled(derive(episode, slot + 1), sizes[chosen], shot + query)
        support += [sum(sizes[:chosen]) + pick for pick in picks[:shot]]
        queries += [sum(sizes[:chosen]) + pick for pick in picks[shot:]]
    return [classes, support, queries]


def drawn(device, sizes, seed, start, count, *shape):
    given = torch.arange(sum(sizes)), offsets_of(sizes), torch.tensor(start)
    parts = draw(*(t.to(device) for t in given), seed, count, *shape)
    return [[part[i].tolist() for part in parts] for i in range(count)]


def test_every_backend_draws_the_same_bits(device):
    for rng in trials(40):
        way, shot, query = rng.choice([1, 2, 5, 35]), rng.choice([1, 5, 9]), rng.choice([0, 3, 60])
        sizes = [shot + query + rng.choice([0, 1, 50]) for _ in range(way + rng.choice([0, 9]))]
        seed, start = rng.randrange(-(2**63), 2**63), rng.choice([0, 2**32, 2**63 - 2, -2])
        want = [oracle(sizes, seed, start + i, way, shot, query) for i in range(3)]
        assert drawn(device, sizes, seed, start, 3, way, shot, query) == want


def test_classes_on_both_sides_of_the_longest_deck(cpu_kernels):
    sizes = [9, 2**15, 2**15 + 1, 300, 40_000]
    want = [oracle(sizes, 1, i, 5, 2, 7) for i in range(2)]
    assert drawn("cpu", sizes, 1, 0, 2, 5, 2, 7) == want
    sizes = [2**15 + 1] * 2  # so many rows that swaps meet in the hash table
    assert drawn("cpu", sizes, 2, 0, 1, 2, 5, 3000) == [oracle(sizes, 2, 0, 2, 5, 3000)]


def test_the_stream_is_pinned(device):
    """Stored results name episodes by (seed, index). Changing these needs a new version."""
    assert STREAM_VERSION == 1
    assert drawn(device, [10] * 7, 0, 0, 1, 3, 2, 1) == [
        [[0, 1, 5], [5, 3, 16, 19, 53, 52], [7, 10, 59]]
    ]
    assert drawn(device, [1000, 4, 77], -7, 2**40, 1, 2, 1, 3) == [
        [[1, 0], [1003, 338], [1001, 1002, 1000, 821, 958, 641]]
    ]


def test_the_reference_scales_bits_to_any_bound():
    bits, bounds = torch.randint(-(2**63), 2**63 - 1, (200,)), torch.randint(1, 2**63 - 1, (200,))
    pairs = zip(bits.tolist(), bounds.tolist(), strict=True)
    assert below(bits, bounds).tolist() == [(bit & WRAP) * bound >> 64 for bit, bound in pairs]


@pytest.mark.parametrize(("bounds", "way"), [([0, 3, 9], 2), ([0, 1, 6], 2), ([0, 3, 6], 3)])
def test_classes_that_do_not_fit_are_refused(cpu_kernels, bounds, way):
    with pytest.raises(ValueError, match=r"too few rows|do not fit"):
        draw(torch.arange(6), torch.tensor(bounds), torch.tensor(0), 0, 1, way, 1, 1)


@pytest.mark.parametrize("size", [3000, 4000, 10**6])
def test_thousands_of_rows_from_a_class(cpu_kernels, size):
    assert drawn(cpu_kernels, [size], 3, 0, 2, 1, 1000, 2000) == [
        oracle([size], 3, index, 1, 1000, 2000) for index in range(2)
    ]
