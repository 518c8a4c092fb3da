"""Self-attention within ragged documents."""
