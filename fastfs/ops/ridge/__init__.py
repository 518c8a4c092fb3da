"""Batched ridge regression."""
