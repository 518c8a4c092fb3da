"""Any argument of any public op, given something of another type, is named in a TypeError."""

import inspect

import numpy as np
import pytest
import torch
from oracles import lstm_weights

from fastfs import ops

SQUARE = torch.eye(3)
GOOD = {
    **dict.fromkeys(["x", "y", "query", "kernel", "values"], SQUARE),
    **dict(zip(["w_ih", "w_hh", "bias", "v"], lstm_weights(3, 2), strict=True)),
    **dict.fromkeys(["scores", "weight"], torch.ones(3)),
    "lam": 1.0,
    "lams": [1.0],
    "mask": torch.ones(3, dtype=torch.bool),
    "intercept": True,
    "offsets": torch.tensor([0, 3]),
    "ids": torch.arange(3),
    "dropout": 0.5,
    "seed": 1,
}
WRONG = ["1", [["a"]], {}, torch.ones(3, 3, dtype=torch.complex64)]


@pytest.mark.parametrize("name", ops.__all__)
def test_a_wrong_type_is_named(name):
    function = getattr(ops, name)
    parameters = inspect.signature(function).parameters
    good = {argument: GOOD.get(argument) for argument in parameters}
    if name == "ragged_attention":
        good |= dict.fromkeys("qkv", torch.ones(3, 2, 4))
    function(**good)
    for argument, parameter in parameters.items():
        wrong = WRONG + [None] * (parameter.default is not None)
        if isinstance(good[argument], torch.Tensor):
            wrong += [good[argument].tolist(), np.asarray(good[argument])]
        for value in wrong:
            with pytest.raises(TypeError, match=f"^{argument.removesuffix('s')}s? must be"):
                function(**good | {argument: value})
