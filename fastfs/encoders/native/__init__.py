"""Sentence models on the C++ encoder, read straight from a sentence-transformers folder."""
