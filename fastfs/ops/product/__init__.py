"""A matrix product that keeps its precision, and is quick on batches of small matrices."""

from fastfs.ops.product.function import product

__all__ = ["product"]
