"""Fine-tune all-MiniLM-L6-v2 through the ridge head, and test it on classes it has not seen.

python examples/finetune_minilm.py [--data banking77] [--steps 200]
"""

import argparse

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

import fastfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="demo", help="a labelled file or a data set's name")
parser.add_argument("--steps", type=int, default=30)
options = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
encoder = fastfs.TrainableEncoder("sentence-transformers/all-MiniLM-L6-v2", device=device)
head = fastfs.nn.RidgeHead(scale=10).to(device)
documents = fastfs.text.read_documents(options.data)
held_out = documents.labels % 4 == 0


def test(frozen):
    features = frozen.encode([documents.raw[row] for row in held_out.nonzero()])
    sampler = fastfs.EpisodeSampler(documents.labels[held_out], way=5, shot=1, query=10)
    return fastfs.evaluate(features, sampler, lam=head.lam.item())


print("before:", test(encoder.frozen()))
seen = documents.labels[~held_out].unique()
sampler = fastfs.EpisodeSampler(documents.labels, way=5, shot=1, query=3, classes=seen)
batches = fastfs.EpisodeBatchSampler(sampler, options.steps)
optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=1e-3)
for texts in DataLoader(documents.raw, batch_sampler=batches):
    support, labels, query, truth = batches.split(encoder(texts))
    loss = F.cross_entropy(head(support, labels, query, way=5).mT, truth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("after: ", test(encoder.frozen(share=0.5)))  # half of the update suits new classes
