"""Each command as a new process. Later ones need the files that earlier ones write."""

import subprocess
import sys
from functools import partial

from bench.speed.surveyed import Case, labelled_texts, word_vectors, write_texts

SMALL = """--version
fit known.csv --out model --no-tune
predict model new.csv
suggest model new.csv --out todo.csv
score model
examples model
export model --out shipped
remove model --class topic_0
embed new.csv --out new.npy
train known.csv --vectors words.vec --query 3 --max-steps 10 --episodes 20 --out run
eval run known.csv --episodes 20
compare known.csv --vectors words.vec --model avg+ridge --query 3 --episodes 20 --max-steps 0
oov train corpus.txt --vectors words.vec --max-steps 2 --out hice
oov embed hice corpus.txt
profile ridge --seconds 0
doctor"""
LARGE = """fit known.csv --out model --no-tune
predict model new.csv --out answers.xlsx
score model"""


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed: {done.stderr}")


def cases(large, folder):
    known, new = (1500, 2000) if large else (150, 5)
    texts, labels = labelled_texts(known, 15)
    write_texts(folder / "known.csv", texts, [label.replace(" ", "_") for label in labels])
    write_texts(folder / "new.csv", labelled_texts(new, 15, seed=1)[0], [""] * new)
    (folder / "corpus.txt").write_text("\n".join(labelled_texts(500, 15)[0]), "utf-8")
    word_vectors(2000, 50).save_word2vec(folder / "words.vec")
    if not large:
        yield Case(
            "import fastfs.nn",
            "",
            partial(run, folder, "-c", "import fastfs.nn"),
            "import torch",
            partial(run, folder, "-c", "import torch"),
        )
    for words in map(str.split, (LARGE if large else SMALL).splitlines()):
        name = " ".join(["fastfs", *words[: 1 + (words[0] == "oov")]])
        yield Case(
            name,
            f"{known:,} examples, {new:,} texts",
            partial(run, folder, "-m", "fastfs", *words),
            repeated=False,
        )
