"""DDP steps of a TrainableEncoder. torchrun runs this file as each rank."""

import sys

import torch
import torch.distributed as dist
from safetensors.torch import save_file

import fastfs

TEXTS = ["my card", "where is the parcel", "top up", "a b c d"]


def trained(folder, rank, texts, wrap, seed=0):
    """The parameters after three steps. DDP rebuilds its buckets after the first."""
    torch.manual_seed(seed)
    model = fastfs.TrainableEncoder(folder, rank=rank)
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        sum(wrapped([text])[0, 0] for text in texts).div(len(texts)).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    folder, out, process = *sys.argv[1:], dist.get_rank()
    for rank in (2, None):
        wrap = torch.nn.parallel.DistributedDataParallel
        found = trained(folder, rank, TEXTS[process::2], wrap, seed=process)
        save_file(found, f"{out}/{rank}-{process}.safetensors")
    dist.destroy_process_group()
