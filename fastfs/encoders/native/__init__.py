"""Sentence models that fastfs runs itself, read straight from a sentence-transformers folder."""
