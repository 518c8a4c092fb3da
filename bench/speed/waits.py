"""The waits that docs/integration.md and docs/data.md quote: for Ctrl-C, and for a large lookup.

    python bench/waits.py [--words 200000]

The lookup reads a made-up .vec file of 300 numbers per word, in the temporary folder.
"""

import argparse
import resource
import signal
import tempfile
import threading
import time
from pathlib import Path

import torch

import fastfs
from fastfs.text import open_vectors


def interrupt_seconds(delay):
    """From a Ctrl-C, `delay` seconds into a long evaluation, until that evaluation stops."""
    labels = torch.arange(14_400) % 16
    features, sampler = torch.randn(len(labels), 300), fastfs.EpisodeSampler(labels)
    due = time.perf_counter() + delay
    threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
    try:
        fastfs.evaluate(features, sampler, episodes=10_000_000)
    except KeyboardInterrupt:
        return time.perf_counter() - due
    raise RuntimeError("the evaluation ended before the interrupt")


def lookup(words, path):
    numbers = "".join(f" {number:.4f}" for number in torch.randn(300).tolist())
    with path.open("w") as file:
        file.write(f"{words} 300\n")
        file.writelines(f"word{row}{numbers}\n" for row in range(words))
    wanted = [f"word{row}" for row in torch.randperm(words)[:20_000].tolist()]
    peak, began = peak_mib(), time.perf_counter()
    _, known = open_vectors(path).lookup(wanted)
    return (
        f"{int(known.sum()):,} words of a {path.stat().st_size / 1e9:.2f} GB file: "
        f"{time.perf_counter() - began:.1f} s, and {peak_mib() - peak:.0f} MiB more at the peak"
    )


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--words", type=int, default=200_000, help="in the vector file")
    words = parser.parse_args().words
    with tempfile.TemporaryDirectory() as folder:
        print(lookup(words, Path(folder) / "words.vec"))
    waits = [interrupt_seconds(0.3 + trial / 37) for trial in range(8)]
    print(f"Ctrl-C: the longest of {len(waits)} waits was {max(waits):.2f} s")


if __name__ == "__main__":
    main()
