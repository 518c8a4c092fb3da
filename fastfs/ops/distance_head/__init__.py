"""The prototype and nearest-neighbour heads, from labels to scaled logits."""
