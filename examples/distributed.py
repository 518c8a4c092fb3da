"""DistributedDataParallel on episodes. Any number of ranks that divides 8 takes the same steps.

torchrun --standalone --nproc-per-node 2 examples/distributed.py
"""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import fastfs


class Model(nn.Module):
    def __init__(self, split):
        super().__init__()
        self.split, self.encoder, self.head = split, nn.Linear(32, 8), fastfs.nn.RidgeHead(lam=1)

    def forward(self, rows):
        support, labels, query, truth = self.split(self.encoder(rows))
        return F.cross_entropy(self.head(support, labels, query, way=5).mT, truth)


device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if device == "cpu" else "nccl")

# 40 made-up classes that differ in 8 of 32 features: the encoder must learn which.
torch.manual_seed(0)
labels = torch.arange(2000) % 40
features = torch.randn(2000, 32) + F.pad(2 * torch.randn(40, 8), (0, 24))[labels]

sampler = fastfs.EpisodeSampler(labels, way=5, shot=5, query=5, classes=range(30))
batches = fastfs.EpisodeBatchSampler(sampler, 400, batch_size=8 // dist.get_world_size())
model = DistributedDataParallel(Model(batches.split).to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for rows in DataLoader(features, batch_sampler=batches):
    optimizer.zero_grad()
    model(rows.to(device)).backward()
    optimizer.step()

if dist.get_rank() == 0:
    unseen = fastfs.EpisodeSampler(labels, classes=range(30, 40))
    print("raw features:", fastfs.evaluate(features, unseen))
    print("encoded:     ", fastfs.evaluate(model.module.encoder(features.to(device)), unseen))
dist.destroy_process_group()
