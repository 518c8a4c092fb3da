import pytest
import torch

from fastfs.profiling.data import RandomData, Shape
from fastfs.profiling.steps import signature_model


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_vectors_stored_in_half_are_read_in_half_and_give_the_same_logits(dtype):
    shape = Shape(query=2, width=20, words=50, classes=6, rows=10)
    data = RandomData(shape, torch.float32, torch.device("cpu"), 0)
    assert signature_model(data).half_bits is None
    normal = data.normal
    data.normal = lambda *size: normal(*size).half().float()
    model, batch = signature_model(data).to(dtype).eval(), data.sampler().sample(0, 3)
    assert model.word_table.dtype == (torch.float16 if dtype == torch.float32 else dtype)
    logits, model.half_bits = model(batch), None
    assert torch.equal(logits, model(batch))
