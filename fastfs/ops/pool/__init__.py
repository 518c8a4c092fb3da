"""Ragged attention pooling."""
