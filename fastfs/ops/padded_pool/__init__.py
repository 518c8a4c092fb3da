"""Attention pooling of padded texts, with their scoring."""
