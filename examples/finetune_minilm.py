"""Fine-tune all-MiniLM-L6-v2 through the ridge head, and test it on classes it has not seen.

python examples/finetune_minilm.py [--data banking77] [--steps 200]
"""

import argparse

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

import fastfs

NAME = "sentence-transformers/all-MiniLM-L6-v2"
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="demo", help="a labelled file or a data set's name")
parser.add_argument("--steps", type=int, default=30)
options = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer, encoder = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)
pool, head = fastfs.nn.AttentionPool(encoder.config.hidden_size), fastfs.nn.RidgeHead(scale=10)
model = torch.nn.ModuleList([encoder, pool, head]).to(device)


def embed(texts):
    tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
    return F.normalize(pool(encoder(**tokens).last_hidden_state, tokens.attention_mask))


documents = fastfs.text.read_documents(options.data)
held_out = documents.labels % 4 == 0


@torch.no_grad()
def test():
    model.eval()
    texts = [documents.raw[row] for row in held_out.nonzero()]
    features = torch.cat([embed(batch) for batch in DataLoader(texts, batch_size=32)])
    sampler = fastfs.EpisodeSampler(documents.labels[held_out], way=5, shot=1, query=10)
    return fastfs.evaluate(features, sampler, lam=head.lam.item())


print("before:", test())
seen = documents.labels[~held_out].unique()
sampler = fastfs.EpisodeSampler(documents.labels, way=5, shot=1, query=3, classes=seen)
batches = fastfs.EpisodeBatchSampler(sampler, options.steps)
fresh = {"params": [*pool.parameters(), *head.parameters()], "lr": 1e-3}
optimizer = torch.optim.Adam([{"params": encoder.parameters(), "lr": 2e-5}, fresh])
model.train()
for texts in DataLoader(documents.raw, batch_sampler=batches):
    support, labels, query, truth = batches.split(embed(texts))
    loss = F.cross_entropy(head(support, labels, query, way=5).mT, truth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("after: ", test())
