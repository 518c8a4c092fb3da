"""Made-up data, laid out as the scripts of bench/ expect the public data sets to be."""

import gzip
import json
import lzma
import random

import numpy as np

# Each is one token of BERT's vocabulary.
WORDS = """apple river engine winter garden doctor market window silver forest bridge letter
castle yellow island pencil rabbit coffee ticket mirror planet butter jacket violin""".split()  # noqa: SIM905


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)
    with opener(path, "wt", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_classification(folder, rng):
    def text(topic):
        return " ".join([WORDS[topic], *rng.choices(WORDS, k=3)])

    def rows(count, topics=6):
        return [f"{text(topic)},{WORDS[topic]}" for topic in range(topics) for _ in range(count)]

    for data in ("banking77", "clinc150"):
        for name, count in {"train": 60, "train_5": 5, "train_10": 10, "test": 5}.items():
            write(folder / data / f"{name}.csv", ["text,label", *rows(count)])
    write(folder / "clinc150/oos_test.csv", ["text,label", *(f"{text(-1)},oos" for _ in range(5))])
    for data in ("huffpost", "20news"):
        lines = (json.dumps({"text": text(-1 - row % 2), "label": row % 2}) for row in range(20))
        write(folder / data / "data.jsonl.gz", lines)
    for data in ("banking", "hotels"):
        lines = (
            {
                "text": text(row % 3),
                "labels": [WORDS[row % 3], WORDS[3 + row % 2]],
                "fold": row // 3,
            }
            for row in range(60)
        )
        write(folder / "nlupp" / f"{data}.jsonl", map(json.dumps, lines))


def write_features(folder):
    """15 classes with a feature vector for each text, and a plan that compares heads on them."""
    labels = np.arange(15).repeat(80)
    rows = ({"text": f"text {row}", "label": int(label)} for row, label in enumerate(labels))
    write(folder / "topics.jsonl", map(json.dumps, rows))
    splits = {"train": [0, 1, 2, 3, 4], "val": [5, 6, 7, 8, 9], "test": [10, 11, 12, 13, 14]}
    write(folder / "splits.json", [json.dumps(splits)])
    features = np.eye(15)[labels] + np.random.default_rng(0).normal(size=(len(labels), 15))
    np.save(folder / "features.npy", features.astype(np.float32))
    write(
        folder / "vectors.txt",
        [f"{word} 1 {row % 7}" for row, word in enumerate(["text", *range(1200)])],
    )
    plan = ['vectors = "vectors.txt"', "shots = [1]", "episodes = 4", 'baseline = "avg+nearest"']
    plan += ['models = ["avg+nearest", "idf+nearest"]', "[[data]]", 'name = "Toy"']
    write(folder / "plan.toml", [*plan, 'path = "topics.jsonl"', 'splits = "splits.json"'])


def write_oov(folder, rng):
    words = [*WORDS, *(first[::-1] + second[:2] for first in WORDS for second in WORDS[:6])]

    def sentence(*middle, length=8):
        return " ".join([*rng.choices(words, k=length), *middle, *rng.choices(words, k=length)])

    for shard in range(2):
        lines = (sentence(length=10) + " ." for _ in range(600))
        write(folder / "enwiki2015" / f"part-0{shard}.txt.xz", lines)
    tags = [line for _ in range(300) for line in (*(f"{w}\tO" for w in sentence().split()), "")]
    for name in ("train", "test"):
        write(folder / "jnlpba" / f"{name}.iob2", [f"{words[0]}\tB-protein", *tags])
    write(folder / "nonce_definitions/test.txt", (f"{w}\t{sentence('___')}" for w in words[-4:]))
    write(folder / "crw_dev/CRW.txt", (f"apple\t{w}\t{i}" for i, w in enumerate(words[-8:-4])))
    write(folder / "crw_dev/contexts.tsv", (f"{w}\t{sentence(w)}" for w in words[-8:-4]))
    write(folder / "chimera/dataset.txt", ["header", "-\t" * 8 + "_".join(words[-10:-8])])
    for shots in (2, 4, 6):
        for part in ("train", "test"):
            passage = " @@ ".join(sentence("___") for _ in range(shots))
            trial = f"{part}\t{passage}\t{','.join(words[:3])}\t1,9,5"
            write(folder / "chimera" / f"l{shots}.{part}.txt", [trial])


def write_all(folder):
    rng = random.Random(0)
    write_classification(folder / "classification", rng)
    write_features(folder)
    write_oov(folder / "oov", rng)
    return folder
