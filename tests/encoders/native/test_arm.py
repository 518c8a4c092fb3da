"""An Arm build's int8 vectors beside those of an x86 build. `make check-arm` provides both."""

import json
import os
import string
import subprocess
from pathlib import Path

import pytest
import torch
from sentence_toy import TEXTS, save_transformer

from fastfs.encoders.native.model import NativeModel

X86_PYTHON = os.environ.get("FASTFS_X86_PYTHON")
ENCODE = """
import json, sys
from pathlib import Path
from fastfs.encoders.native.model import NativeModel
folder, texts = json.load(sys.stdin)
model = NativeModel(Path(folder), "int8")
json.dump([model.kernel, model.encode(texts)[0].tolist()], sys.stdout)
"""


@pytest.mark.skipif(not X86_PYTHON, reason="FASTFS_X86_PYTHON is not set")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("bert", {}), ("mpnet", {}), ("modernbert", {}), ("qwen3", {"head_dim": 32})],
)
def test_int8_gives_the_bits_that_x86_gives(kind, settings, tmp_path):
    """The feed-forward layer takes two slabs, and the longer texts attend in 16 bits."""
    folder = save_transformer(tmp_path, kind, hidden=128, inner=1600, heads=4, **settings)
    texts = [*TEXTS, string.ascii_letters]
    printed = subprocess.check_output(
        [X86_PYTHON, "-E", "-c", ENCODE],
        input=json.dumps([str(folder), texts]),
        cwd=Path(__file__).parents[3],
        text=True,
    )
    kernel, wanted = json.loads(printed)
    model = NativeModel(folder, "int8")
    assert kernel.startswith("avx") and model.kernel == "baseline dotprod"
    assert torch.equal(model.encode(texts)[0], torch.tensor(wanted))
