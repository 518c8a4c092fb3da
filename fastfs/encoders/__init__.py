"""Texts to vectors: sentence models, contextual word vectors, stored features, and their cache."""
