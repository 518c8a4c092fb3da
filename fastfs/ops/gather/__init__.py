"""Picking documents out of a ragged corpus."""
