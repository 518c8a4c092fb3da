"""One DDP step of a model that uses every kernel. torchrun runs this file as each rank."""

import os
import subprocess
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from safetensors.torch import save_file

import fastfs
from fastfs import nn, ops


class Model(torch.nn.Module):
    def __init__(self, split):
        super().__init__()
        self.table, self.scorer = torch.nn.Embedding(50, 6), nn.BiLSTMScorer(6, 4)
        self.head, self.split = nn.RidgeHead(), split

    def forward(self, tokens):
        ids, offsets = tokens.flatten(), torch.arange(len(tokens) + 1) * tokens.shape[1]
        scores = self.scorer(self.table(ids), offsets)
        documents = ops.attention_pool(self.table.weight, scores, offsets, ids=ids)
        support, labels, query, truth = self.split(documents)
        return F.cross_entropy(self.head(support, labels, query, way=3).mT, truth)


def gradients(batch_size, wrap):
    """Of the second of two steps, where DDP has rebuilt its buckets."""
    torch.manual_seed(0)
    tokens = torch.randint(50, (60, 5))
    sampler = fastfs.EpisodeSampler(torch.arange(60) % 6, way=3, shot=2, query=2)
    batches = fastfs.EpisodeBatchSampler(sampler, 8, batch_size=batch_size)
    model = Model(batches.split).double()
    wrapped = wrap(model)
    for rows in batches:
        model.zero_grad()
        wrapped(tokens[rows]).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def torchrun(script, *arguments):
    """What two ranks print, on the CPU and the loopback interface."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["--rdzv-conf=is_host=1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output(
        [*command, script, *arguments], env=variables, text=True, timeout=300
    )


if __name__ == "__main__":
    dist.init_process_group("gloo")
    found = gradients(2, torch.nn.parallel.DistributedDataParallel)
    save_file(found, f"{sys.argv[1]}/{dist.get_rank()}.safetensors")
    dist.destroy_process_group()
