"""The waits that docs/speed.md links to: for Ctrl-C, and for a large lookup.

    python -m bench.speed.waits

The lookup reads a made-up .vec file of 300 numbers per word, in the temporary folder.
"""

import signal
import tempfile
import threading
from pathlib import Path

import torch

import fastfs
from bench import results, timer
from fastfs.text import open_vectors


def interrupt_seconds(delay):
    """From a Ctrl-C, `delay` seconds into a long evaluation, until that evaluation stops."""
    labels = torch.arange(14_400) % 16
    features, sampler = torch.randn(len(labels), 300), fastfs.EpisodeSampler(labels)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    def interrupted():
        threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
        try:
            fastfs.evaluate(features, sampler, episodes=10_000_000)
        except KeyboardInterrupt:
            return
        raise RuntimeError("the evaluation ended before the interrupt")

    return timer.once(interrupted).seconds - delay


def lookup(words, path):
    numbers = "".join(f" {number:.4f}" for number in torch.randn(300).tolist())
    with path.open("w") as file:
        file.write(f"{words} 300\n")
        file.writelines(f"word{row}{numbers}\n" for row in range(words))
    wanted = [f"word{row}" for row in torch.randperm(words)[:20_000].tolist()]
    before = timer.peak_bytes()
    (_, known), seconds, _ = timer.once(lambda: open_vectors(path).lookup(wanted))
    size = f"{int(known.sum()):,} words of a {path.stat().st_size / 1e9:.2f} GB file"
    return ["Lookup", size, f"{seconds:.1f}", f"{(timer.peak_bytes() - before) / 2**20:.0f}"]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--words", type=int, default=200_000, help="in the vector file")
    parser.add_argument("--trials", type=int, default=8, help="of Ctrl-C")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [lookup(options.words, Path(folder) / "words.vec")]
    waits = [interrupt_seconds(0.3 + trial / 37) for trial in range(options.trials)]
    rows.append(["Ctrl-C", f"the longest of {len(waits)} trials", f"{max(waits):.2f}", ""])
    results.report(options, "speed/waits", ["Wait", "Case", "Seconds", "Added MiB"], rows)


if __name__ == "__main__":
    main()
