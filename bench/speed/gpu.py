"""For docs/speed.md: whole jobs on a GPU and on the same machine's CPU, with default settings.

    pip install peft
    python -m bench.speed.gpu [--model NAME]

It reads Banking77, 20 Newsgroups and AG News from FASTFS_DATA, and wants an idle machine. The peer
is sentence-transformers on the GPU. It encodes at the better of two batch sizes, and is tuned with
peft's LoRA on one padded batch. Each job runs once before it is timed, so that it has compiled.
"""

import importlib.util
import os
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from sentence_transformers import SentenceTransformer

import fastfs
from bench import results, timer
from bench.accuracy.classifier_table import first_rows, read
from bench.speed import tuning
from fastfs.episodes import Schedule, train
from fastfs.profiling.data import RandomData, shape_for
from fastfs.profiling.report import scaled
from fastfs.profiling.steps import hice_step, signature_model
from fastfs.text import read_documents

NEWS, SHOT, LONG_TEXTS, STEPS = "agnews", 8, 300, 200
EPISODES = {"ridge": 100_000, "logistic": 10_000}
PEERS = {"Peer, float32": torch.float32, "Peer, 16 bits": torch.bfloat16}


def encoding(model, data, devices):
    short = list(read_documents(data / "banking77/test.csv").raw)
    long = read_documents(data / "20news/data.jsonl.gz").raw
    long = list(long[:: max(1, len(long) // LONG_TEXTS)][:LONG_TEXTS])
    ways = {
        (column, None): fastfs.SentenceEncoder(model, device=device).encode
        for column, device in devices.items()
    }
    for column, dtype in PEERS.items():
        peer = SentenceTransformer(model, device=str(devices["GPU"])).to(dtype)
        for size in (32, 256):
            ways[column, size] = partial(peer.encode, batch_size=size, convert_to_tensor=True)
    jobs = {f"{len(short):,} short texts": short, f"{len(long)} long texts": long}
    for job, texts in (jobs | {"one text": short[:1]}).items():
        yield f"Encode {job}", {key: partial(way, texts) for key, way in ways.items()}


def learning(model, data, devices):
    texts, labels = read(data / NEWS / "test.csv")
    models = {key: fastfs.TrainableEncoder(model, device=each) for key, each in devices.items()}
    for column, dtype in PEERS.items() if importlib.util.find_spec("peft") else ():
        models[column] = tuning.Peer(model, 1, 8, dtype).to(devices["GPU"]).eval()
    steps = {(key, None): partial(tuning.stepper(each), texts[:48]) for key, each in models.items()}
    yield "A step of tuning on 48 texts", steps

    rows = first_rows(labels, SHOT, 0)

    def fit(device):
        classifier = fastfs.FewShotClassifier(model, device=device, tune=True)
        return partial(classifier.fit, texts[rows], labels[rows])

    yield f"Fit and tune a classifier on {rows.sum()} texts", on_each(devices, fit)


def episodic(devices):
    def signatures(batch, device):
        data = RandomData(shape_for("signatures"), torch.float32, device, 0)
        schedule, sampler = Schedule(max_steps=STEPS, batch_size=batch), data.sampler()
        return partial(train, signature_model(data), sampler, sampler, schedule=schedule)

    def hice(device):
        return hice_step(RandomData(shape_for("hice"), torch.float32, device, 0), True)

    def evaluation(head, device):
        torch.manual_seed(0)
        labels = torch.arange(14_400) % 16
        features = F.normalize(torch.randn(len(labels), 384) + torch.randn(16, 384)[labels] / 4)
        given = features.to(device), fastfs.EpisodeSampler(labels)
        return partial(fastfs.evaluate, *given, episodes=EPISODES[head], head=head)

    for batch in (1, 32):
        job = f"Train `signatures` for {STEPS} steps of {batch}"
        yield job, on_each(devices, partial(signatures, batch))
    yield "A step of HiCE", on_each(devices, hice)
    for head, count in EPISODES.items():
        yield (
            f"Evaluate `{head}` on {count:,} episodes",
            on_each(devices, partial(evaluation, head)),
        )


def on_each(devices, make):
    return {(column, None): make(device) for column, device in devices.items()}


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--model", default="intfloat/e5-small-v2")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each way to do a job")
    options = parser.parse_args()
    data, rows = Path(os.environ["FASTFS_DATA"], "classification"), []
    devices = {"GPU": options.device, "CPU": timer.CPU}
    given, columns = (options.model, data, devices), [*devices, *PEERS]
    for jobs in (encoding(*given), learning(*given), episodic(devices)):
        for job, calls in jobs:
            best = {}
            for (column, _), timing in timer.race(calls, options.seconds, options.device).items():
                best[column] = min(timing.median, best.get(column, timing.median))
            rows.append([job, *(scaled(best[key], "s") if key in best else "" for key in columns)])
    results.report(options, "speed/gpu-jobs", ["Job", *columns], rows)


if __name__ == "__main__":
    main()
