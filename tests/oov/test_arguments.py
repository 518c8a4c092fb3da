"""An argument of the wrong type gets an InputError that names it."""

import inspect
from pathlib import Path

import pytest
import torch

from fastfs import InputError, oov

FIXTURES = Path(__file__).parent / "fixtures"
TEXTS = (FIXTURES / "corpus.txt").read_text(encoding="utf-8").splitlines()
MODEL = oov.Embedder.load(FIXTURES / "model-v1")
WINDOWS = {"spellings": ["a"], "ids": torch.zeros(1, 4).long(), "offsets": torch.arange(2)}
CALLS = {
    oov.train: {"texts": TEXTS, "vectors": MODEL.vectors},
    oov.adapt: {"model": MODEL, "texts": TEXTS},
    oov.evaluate: {"model": MODEL, "task": "held-out", "path": FIXTURES / "corpus.txt"},
    oov.Contexts: WINDOWS,
    oov.HiCE: {"table": MODEL.vectors.table},
    oov.HiCEConfig: {},
    oov.Objective: {},
    oov.Embedder.load: {"folder": FIXTURES / "model-v1"},
    MODEL.embed: {"texts": TEXTS},
    MODEL.explain: {"texts": TEXTS, "word": "baax"},
    MODEL.infer: {},
    MODEL.save: {},
    MODEL.to_keyed_vectors: {},
    MODEL.network.forward: {},
    MODEL.network.attention: {},
}


@pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__qualname__)
def test_every_argument_but_a_switch_is_checked(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if not isinstance(parameter.default, bool):
            with pytest.raises(InputError, match=name):
                function(**CALLS[function] | {name: object()})


@pytest.mark.parametrize(
    "options",
    [{"texts": [None]}, {"texts": [[1]]}, {"exclude": "baax"}, {"shots": (1, 2, 3)}, {"seed": -1}],
)
def test_what_a_list_holds_is_checked_too(options):
    with pytest.raises(InputError, match=next(iter(options))):
        oov.train(**CALLS[oov.train] | options)
