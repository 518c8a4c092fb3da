"""Models that run through transformers."""

import shutil

import pytest
import torch
from fewshot_toy import FIXTURES
from safetensors.torch import load_file, save_file

from fastfs import InputError
from fastfs.encoders.contextual import ContextualVectors
from fastfs.encoders.folders import find_model
from fastfs.encoders.library import LibraryModel
from fastfs.text import Corpus, Tokenizer


@pytest.mark.parametrize(
    "use",
    [
        lambda folder: LibraryModel(find_model(folder), torch.device("cpu")).encode(["a b"])[0],
        lambda folder: ContextualVectors(folder).of(Corpus.from_texts(["a b"], Tokenizer())),
    ],
    ids=["sentence", "contextual"],
)
@pytest.mark.parametrize("part", ["intermediate", "pooler"])
def test_absent_weights_are_refused_unless_they_are_never_used(use, part, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(FIXTURES / "sentence-model", tmp_path / "model")
    weights = load_file(FIXTURES / "sentence-model" / "model.safetensors")
    save_file({k: v for k, v in weights.items() if part not in k}, folder / "model.safetensors")
    if part == "pooler":
        assert use(folder).isfinite().all()
    else:
        with pytest.raises(InputError, match=r"lack encoder\.layer\.0\.intermediate"):
            use(folder)
