"""From a corpus to a trained `Embedder`."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from fastfs.episodes.sampler import at_least
from fastfs.errors import InputError
from fastfs.oov import pretrain
from fastfs.oov.benchmarks.baselines import A_LA_CARTE_RADIUS, A_LA_CARTE_WORDS, ALaCarte
from fastfs.oov.contexts import TextIndex
from fastfs.oov.embedder import Embedder, Record, check_destination
from fastfs.oov.files import Texts, index_texts
from fastfs.oov.hice.model import HiCE, HiCEConfig
from fastfs.oov.hice.objective import Objective
from fastfs.oov.hice.targets import TEST, VALIDATION, Episodes, bucket, split_targets, well_observed
from fastfs.oov.hice.training import (
    CHECKPOINT_VERSION,
    Checkpoint,
    Progress,
    batch_at,
    batch_loss,
    optimise,
    seeded,
    validation_loss,
)
from fastfs.oov.space import Space
from fastfs.storage import PathLike, load_folder, pack_words, save_folder, unpack_words
from fastfs.text import Tokenizer, Vectors, open_vectors

STEPS, BATCH, RATE = 10_000, 64, 4e-3
CHECKPOINT_FOLDER = "fastfs-checkpoint"
REPLAY_WORDS = 2048
START_WORDS = 8000  # that the linear path's first map is fitted to
log = logging.getLogger("fastfs.oov")


def train(
    texts: Texts | TextIndex,
    *,
    vectors: PathLike | Vectors | None = None,
    out: PathLike | None = None,
    config: HiCEConfig | None = None,
    objective: Objective | None = None,
    max_steps: int = STEPS,
    batch: int = BATCH,
    rate: float = RATE,
    shots: int | tuple[int, int] = (1, 10),
    min_count: int = 16,
    exclude: Iterable[str] = (),
    dim: int = 100,
    fasttext: bool = False,
    bf16: bool = False,
    checkpoint_every: int = 500,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: Progress | None = None,
) -> Embedder:
    """Train HiCE to predict the vectors of well-observed words; docs/oov.md lists the options.

    With no `vectors`, gensim first trains skip-gram ones of width `dim`. With `out`, the model is
    saved there, and a run that was interrupted resumes from its last checkpoint.
    """
    config, objective, device = (
        config or HiCEConfig(),
        objective or Objective(),
        torch.device(device),
    )
    fewest, most = (shots, shots) if isinstance(shots, int) else shots
    at_least("the most shots", most, at_least("shots", fewest, 1))
    at_least("dim", dim, 1)
    at_least("checkpoint_every", checkpoint_every, 1)
    check_schedule(max_steps, batch, rate)
    source = None if vectors is None or isinstance(vectors, Vectors) else open_vectors(vectors)
    if out is not None:
        check_destination(out, source is None)
    work = None if out is None else Path(out) / CHECKPOINT_FOLDER
    text, excluded = index_texts(texts, Tokenizer()), frozenset(word.lower() for word in exclude)
    log.info(f"Indexed {text.counts.sum():,} tokens.")
    run = {"corpus": text.fingerprint(), "seed": seed}
    if source is not None:
        space = Space.counted(source.load(), text)
    elif isinstance(vectors, Vectors):
        space = Space.counted(vectors, text)
    else:
        space = _skip_gram_space(text, dim, seed, work, {**run, "dim": dim})
    words, held = split_targets(text, space.index, max(min_count, most), excluded)
    log.info(f"{len(words):,} words train the model, and {len(held):,} validate it.")

    def alacarte(radius: int, count: int) -> torch.Tensor:
        return ALaCarte.fit(space, text, frequent_words(text, words, count), radius=radius).matrix

    space.extras["alacarte"] = alacarte(A_LA_CARTE_RADIUS, A_LA_CARTE_WORDS)
    with seeded(seed, device):
        network = HiCE(space.table, config)
    network.start_from(alacarte(config.radius, START_WORDS))
    network.to(device)

    def episodes_of(targets: Sequence[str], size: int) -> Episodes:
        return Episodes.of_text(
            text, targets, space.index, radius=config.radius, batch=size, shots=most, seed=seed
        )

    episodes = episodes_of(words, batch)
    run |= asdict(config) | asdict(objective) | {"batch": batch, "rate": rate}
    run |= {"shots": [fewest, most], "vectors": space.digest(), "targets": len(words)}
    history = optimise(
        network,
        lambda step: batch_loss(
            network, batch_at(network, episodes, step, fewest, hide=True), objective, bf16=bf16
        ),
        validation_loss(network, episodes_of(held, 128), fewest, objective, draws=16),
        steps=max_steps,
        rate=rate,
        every=checkpoint_every,
        seed=seed,
        bf16=bf16,
        checkpoint=Checkpoint(work, run) if work else None,
        progress=progress,
    )
    if fasttext:
        log.info("Training FastText.")
        hidden = unseen_by_fasttext(text, space, excluded)
        space.extras["subwords"] = pretrain.fasttext(text, space, hidden, seed=seed)
    kept = words[:: -(-len(words) // REPLAY_WORDS)]
    replay = text.contexts(kept, space.index, radius=config.radius, limit=most)
    trained = frozenset(word.lower() for word in words + held)
    record = Record(objective, (fewest, most), trained, excluded, replay, history)
    name, fingerprint = (source.name, source.fingerprint) if source else (None, None)
    model = Embedder(network, space, record, source=name, fingerprint=fingerprint)
    if out is not None and work is not None:
        model.save(out)
        shutil.rmtree(work, ignore_errors=True)
    return model


def check_schedule(steps: int, batch: int, rate: float) -> None:
    at_least("max_steps", steps, 1)
    at_least("batch", batch, 1)
    if not 0 < rate < float("inf"):
        raise InputError(f"rate must be a positive number, not {rate}")


def frequent_words(text: TextIndex, words: Sequence[str], count: int) -> list[str]:
    """The words that a la carte is fitted to."""
    return sorted(words, key=text.count, reverse=True)[:count]


def unseen_by_fasttext(text: TextIndex, space: Space, excluded: Iterable[str]) -> set[str]:
    """Words that are evaluated. FastText would otherwise learn them from all their contexts."""
    # Rare words too, as they may be evaluated on another text.
    observed = well_observed(text, space.index, 1)
    return {word for word in observed if bucket(word) in (*TEST, *VALIDATION)} | set(excluded)


def _skip_gram_space(text: TextIndex, dim: int, seed: int, work: Path | None, run: dict) -> Space:
    """Skip-gram is slow and, on several threads, not repeatable, so it has a checkpoint too."""
    folder, kind = work / "skip-gram" if work else None, "oov-skip-gram"
    saved = None
    if folder and (folder / "config.json").exists():
        saved = load_folder(folder, kind=kind, version=CHECKPOINT_VERSION)
    if saved and work and (checkpoint := Checkpoint(work, run)).exists():
        checkpoint.check(saved[0])  # or new vectors would replace those that it needs
    if saved and saved[0] == run:
        vectors = Vectors(unpack_words(saved[1]["words"]), saved[1]["table"])
        output = saved[1]["output"]
    else:
        log.info("Training skip-gram vectors.")
        vectors, output = pretrain.skip_gram(text, dim=dim, seed=seed)
        if folder:
            tensors = {"words": pack_words(vectors.words), "table": vectors.table, "output": output}
            save_folder(folder, kind=kind, version=CHECKPOINT_VERSION, config=run, tensors=tensors)
    space = Space.counted(vectors, text)
    space.extras["output"] = output
    return space
