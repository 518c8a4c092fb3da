"""Distributional signatures, and the models built on them."""
