"""A contrastive method that tunes the encoder by a loss of its own, and reads the class names.

python examples/contrastive.py [DATA ENCODER]
"""

import sys

import torch.nn.functional as F
from torch import nn

from fastfs import compare


class TowardNames(nn.Module):
    """Draws each text's vector toward that of its class's name, and away from the others."""

    reads, recipe = "encoder", {"max_steps": 20, "validate_every": 20, "way": 10, "query": 3}

    def __init__(self, parts, *, temperature=0.1):
        super().__init__()
        self.encoder, self.temperature = parts.inputs.trainable_encoder(), temperature
        self.texts, self.names = parts.inputs.documents.raw, parts.inputs.class_names

    def forward(self, rows):
        return F.normalize(self.encoder([self.texts[row] for row in rows.tolist()]))

    def training_loss(self, batch):
        texts = self(batch.query.flatten()).unflatten(0, batch.query.shape)  # [episodes, q, d]
        names = F.normalize(self.encoder([self.names[c] for c in batch.classes.flatten()]))
        cosines = names.unflatten(0, batch.classes.shape) @ texts.mT  # [episodes, way, q]
        return F.cross_entropy(cosines / self.temperature, batch.query_labels)


if __name__ == "__main__":
    data, encoder = sys.argv[1:] or ["demo", "sentence-transformers/all-MiniLM-L6-v2"]
    models = ["sentence+ridge+names", (TowardNames, "ridge", "names")]
    plan = compare.Plan.of(data, encoder=encoder, models=models, shots=[1], query=15)
    print(compare.table(results := compare.run(plan)))
