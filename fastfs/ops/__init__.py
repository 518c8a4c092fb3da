"""The differentiable ops. They know tensors only, so any training stack can take them alone.

These rules hold for every op, and for every module of `fastfs.nn`.

- **Dtypes.** Inputs are float32, float64, float16 or bfloat16, and promote as in PyTorch.
  Arithmetic is float32, or float64 if an input is. The result has the inputs' dtype, except that
  under autocast it stays float32. Offsets and ids are int64 or int32.
- **Precision.** `torch.set_float32_matmul_precision` does not lower that precision. Under it,
  products that PyTorch would round are taken in float64, which is slower.
- **Layout.** Batch dimensions broadcast. Tensors may have any strides and may be empty. Inputs are
  never written.
- **Errors.** A wrong dtype raises `TypeError`. A wrong shape or value raises `ValueError`, as does
  a mix of devices in an op.
- **Derivatives** exist for every floating-point tensor, to any order. See docs/pytorch.md for
  compile, export and `torch.func`.

Three ops take ragged documents, whose `T` tokens lie end to end with no padding. Document `i` is
tokens `offsets[i]:offsets[i + 1]`, with `offsets` [docs + 1]. Tokens outside every document are
ignored. On a CPU, offsets that fall or overrun raise `ValueError`, and an id outside its table
raises `IndexError`. On a GPU, where a check would have to wait for the device, both give NaN.

The six ridge functions share the arguments of `ridge_solve`. See
docs/pytorch.md#which-ridge-calls-are-fastest for the sizes that run fastest.
"""

from fastfs.ops.attention.function import ragged_attention
from fastfs.ops.bilstm.function import bilstm_score
from fastfs.ops.path.function import kernel_ridge_loo, kernel_ridge_solve, ridge_loo, ridge_path
from fastfs.ops.pool.function import attention_pool
from fastfs.ops.ridge.function import ridge_predict, ridge_solve

__all__ = [
    "attention_pool",
    "bilstm_score",
    "kernel_ridge_loo",
    "kernel_ridge_solve",
    "ragged_attention",
    "ridge_loo",
    "ridge_path",
    "ridge_predict",
    "ridge_solve",
]
