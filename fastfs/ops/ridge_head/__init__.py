"""The ridge head, from labels to scaled logits."""
