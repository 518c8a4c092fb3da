"""Heads turn features into probabilities: one for a single label per text, one for several."""
