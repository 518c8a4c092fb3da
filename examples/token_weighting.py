"""A new token weighting, trained through ridge, beside the plain and the IDF-weighted mean.

python examples/token_weighting.py [DATA VECTORS]
"""

import sys

import torch
from torch import nn

from fastfs import compare, ops


class LearnedWeights(nn.Module):
    """Weighs a token by how common its word is in the training classes, and its vector's length."""

    def __init__(self, parts):
        super().__init__()
        self.corpus = parts.inputs.corpus
        self.register_buffer("counts", parts.source.counts, persistent=False)  # [words]
        self.score = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, rows):
        """From documents' numbers [m] to their vectors [m, d]."""
        ids, offsets = self.corpus.gather(rows)  # their tokens, end to end
        counts, table = self.counts[self.corpus.word_ids(ids)], self.corpus.table
        clues = torch.stack([counts.log1p(), table[ids].norm(dim=1)], 1)  # [tokens, 2]
        return ops.attention_pool(table, self.score(clues)[:, 0], offsets, ids=ids)


if __name__ == "__main__":
    data, vectors = sys.argv[1:] or ["demo", "sentence-transformers/all-MiniLM-L6-v2"]
    models = ["avg+ridge", "idf+ridge", (LearnedWeights, "ridge")]
    training = {"max_steps": 100, "learning_rate": 0.02}
    plan = compare.Plan.of(data, vectors=vectors, models=models, shots=[1], query=15, **training)
    results = compare.run(plan)
    print(compare.table(results))
