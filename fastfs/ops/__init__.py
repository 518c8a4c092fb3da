"""The differentiable ops. They know tensors only, so any training stack can take them alone."""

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
