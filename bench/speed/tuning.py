"""For docs/speed.md, time and memory: one training step, from strings through AdamW.

    pip install peft
    python -m bench.speed.tuning [--rounds 5] [--texts 48]

It reads Banking77 and AG News from FASTFS_DATA, and wants an idle machine. In each round, every
contender trains on the same new texts. The peers that sort their texts by length pad them in four
groups, and have no dropout. Without peft, the peers that need it are left out.
"""

import importlib.util
import os
import random
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

from bench import results, timer
from fastfs import TrainableEncoder
from fastfs.text import read_documents

JOBS = {
    "MiniLM, Banking77": ("sentence-transformers/all-MiniLM-L6-v2", "banking77"),
    "e5-small-v2, AG News": ("intfloat/e5-small-v2", "agnews"),
}
MANY = 1000  # texts in the step whose memory is measured


class Peer(torch.nn.Module):
    """A model of sentence-transformers, called as a TrainableEncoder is."""

    def __init__(self, name, groups=1, rank=None, dtype=torch.float32):
        from sentence_transformers import SentenceTransformer

        super().__init__()
        self.library = SentenceTransformer(name, device="cpu").train(groups == 1)
        self.groups, self.dtype = groups, dtype
        if rank:
            from peft import LoraConfig, inject_adapter_in_model

            linears = LoraConfig(r=rank, target_modules=["query", "key", "value", "dense"])
            inject_adapter_in_model(linears, self.library[0].auto_model)

    def forward(self, texts):
        from sentence_transformers.util import batch_to_device

        tokenize = getattr(self.library, "preprocess", None) or self.library.tokenize
        by_length = torch.tensor(list(map(len, texts))).argsort()
        groups = (tokenize([texts[row] for row in rows]) for rows in by_length.chunk(self.groups))
        device = self.library.device
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            outputs = (self.library(batch_to_device(each, device)) for each in groups)
            parts = [each["sentence_embedding"] for each in outputs]
        return torch.cat(parts).float()[by_length.argsort()]


def contenders(name):
    """bfloat16 is far slower than float32 on a processor that lacks it, and is then left out."""
    found = {"sentence-transformers, every weight": Peer(name)}
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    ranks = {"every weight": None, "peft LoRA": 8}
    if importlib.util.find_spec("peft") is None:
        print("peft is not installed, so LoRA is left out", file=sys.stderr)
        del ranks["peft LoRA"]
    for kind, rank in ranks.items():
        for dtype in ["float32", "bfloat16"][: 1 + has_bfloat16]:
            found[f"{kind}, sorted, {dtype}"] = Peer(name, 4, rank, getattr(torch, dtype))
    found["fastfs, every weight"] = TrainableEncoder(name, rank=None)
    for precision in ("float32", "int8"):
        found[f"fastfs, rank 8, {precision}"] = TrainableEncoder(name, precision=precision)
    return found


def step(model, optimizer, texts):
    """Each text of the first half is to pick its partner out of the second."""
    first, second = model(texts).chunk(2)
    F.cross_entropy(10 * first @ second.T, torch.arange(len(first), device=first.device)).backward()
    optimizer.step()
    optimizer.zero_grad()


def stepper(model):
    learned = [each for each in model.parameters() if each.requires_grad]
    return partial(step, model, torch.optim.AdamW(learned, 1e-5, fused=True))


def read(folder):
    return read_documents(Path(os.environ["FASTFS_DATA"], "classification", folder, "test.csv")).raw


def milliseconds(name, batches):
    """Each contender's median, leaving out a first round that warms it up."""
    steps = {contender: stepper(model) for contender, model in contenders(name).items()}
    seconds = {contender: [] for contender in steps}
    for batch in batches:
        for contender, take in steps.items():
            time.sleep(0.05)  # for the last contender's threads to stop spinning
            seconds[contender].append(timer.once(take, batch).seconds)
    return {contender: 1000 * statistics.median(each[1:]) for contender, each in seconds.items()}


def memory_rows(name, texts, few):
    """The whole process's peak, so it must be measured before any peer is loaded."""
    take = stepper(TrainableEncoder(name))
    for count in (few, MANY):
        take(random.Random(0).choices(texts, k=count))
        yield [f"{count:,}", f"{timer.peak_bytes() / 1e6:,.0f}"]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--texts", type=int, default=48, help="in a step; an even number")
    options = parser.parse_args()
    name, folder = list(JOBS.values())[-1]
    rows = list(memory_rows(name, read(folder), options.texts))
    results.report(options, "speed/tuning-memory", ["Texts in a step", "Peak memory, MB"], rows)

    columns = []
    for name, folder in JOBS.values():
        texts, turns = read(folder), range(options.rounds + 1)
        batches = [random.Random(turn).sample(texts, options.texts) for turn in turns]
        columns.append(milliseconds(name, batches))
    rows = [[each, *(f"{column[each]:,.0f}" for column in columns)] for each in columns[0]]
    results.report(options, "speed/tuning", ["Milliseconds per step", *JOBS], rows)


if __name__ == "__main__":
    main()
