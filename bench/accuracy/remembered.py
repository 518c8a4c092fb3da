"""A classifier's sentence model that encodes each text once, over all scripts and all their runs.

It can still be tuned, so a classifier does with it just what it does with the model's name.
"""

import sqlite3
from contextlib import closing

import numpy as np
import torch

from fastfs import SentenceEncoder
from fastfs.cache import cache_folder
from fastfs.encoders.cache import CACHE_VERSION
from fastfs.encoders.memory import Memory
from fastfs.encoders.sentence import classifier_prompt

_TABLE = "create table if not exists vectors (key, text, vector, primary key (key, text))"
_READ = "select vector from vectors where key = ? and text = ?"


class DiskMemory(Memory):
    """Also keeps the vectors in FASTFS_CACHE."""

    def recall(self, key, texts, encode):
        return super().recall(key, texts, lambda new: _from_disk(key, new, encode))


def _from_disk(key, texts, encode):
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / f"bench-{CACHE_VERSION}.sqlite", 60)) as file:
        file.execute(_TABLE)
        found = {text: row for text in texts for (row,) in file.execute(_READ, (key, text))}
        if new := [text for text in texts if text not in found]:
            found.update(zip(new, map(np.ndarray.tobytes, encode(new).numpy()), strict=True))
            rows = [(key, text, found[text]) for text in new]
            file.executemany("insert or ignore into vectors values (?, ?, ?)", rows)
            file.commit()
    return torch.from_numpy(np.stack([np.frombuffer(found[text], np.float32) for text in texts]))


def open_model(name, precision="auto"):
    """The model as a classifier opens it."""
    return SentenceEncoder(name, precision=precision, prompt=classifier_prompt(name), long="mean")


def remembered(name, precision="auto"):
    return open_model(name, precision).with_memory(DiskMemory())


def vectors(encoder, texts):
    """The array [texts, d] that a classifier gets from `encoder`, for a baseline to share."""
    parts = encoder.in_chunks([text.strip() for text in texts])
    return torch.cat([part for _, part in parts]).numpy()
