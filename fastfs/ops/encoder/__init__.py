"""A whole transformer, from token ids to pooled vectors, with low-rank updates on its weights."""
