"""Run under `valgrind --tool=none`, where an AVX-512 instruction ends the process."""

import torch

from fastfs.ops import native, selftest

torch.set_num_threads(1)
assert "avx512" not in native.extension.available_isas()
for isa in native.extension.available_isas():
    native.extension.set_isa(isa)
    errors = selftest.errors("native", torch.device("cpu"))
    assert all(error < selftest.TOLERANCE for error in errors.values()), errors
    print(f"{isa}: largest relative error {max(errors.values()):.1e}")
