"""From a corpus to a trained `Embedder`."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

import torch

from fastfs.arguments import as_device, as_list, at_least, checks_types
from fastfs.episodes.resume import Checkpoint
from fastfs.errors import InputError
from fastfs.oov import pretrain
from fastfs.oov.benchmarks.baselines import A_LA_CARTE_RADIUS, A_LA_CARTE_WORDS, ALaCarte
from fastfs.oov.benchmarks.evaluation import validation_mrr
from fastfs.oov.contexts import TextIndex
from fastfs.oov.embedder import Embedder, Provenance
from fastfs.oov.files import Texts, index_texts
from fastfs.oov.hice.checkpoints import has_character_cnn, open_checkpoint, remove_checkpoints
from fastfs.oov.hice.config import HiCEConfig
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Objective
from fastfs.oov.hice.targets import (
    Draws,
    Episodes,
    shown_to_ngrams,
    split_targets,
    unseen_by_fasttext,
)
from fastfs.oov.hice.training import Progress, Recipe, Training, seeded
from fastfs.oov.saving import check_destination
from fastfs.oov.space import Space
from fastfs.storage import PathLike, pack_words, unpack_words
from fastfs.text import Tokenizer, Vectors, hub, open_vectors

REPLAY_WORDS = 2048
START_WORDS = 8000  # that the linear path's first map is fitted to
log = logging.getLogger("fastfs.oov")


@checks_types
def train(
    texts: Texts | TextIndex,
    *,
    vectors: PathLike | Vectors | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    config: HiCEConfig | None = None,
    objective: Objective | None = None,
    max_steps: int = Recipe.max_steps,
    max_minutes: float | None = None,
    batch: int = Draws.batch,
    rate: float = Recipe.rate,
    shots: int | tuple[int, int] = (1, 10),
    min_count: int = 16,
    exclude: Iterable[str] = (),
    dim: int = 100,
    fasttext: bool = False,
    bf16: bool = False,
    checkpoint_every: int = Recipe.validate_every,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: Progress | None = None,
) -> Embedder:
    """Train HiCE to predict the vectors of well-observed words.

    `fastfs oov train --help` describes the options.

    With no `vectors`, gensim first trains skip-gram ones of width `dim` on most of the text, and
    HiCE is trained and scored on the rest. With `out`, the model is saved there, and a run that
    was interrupted resumes from its last checkpoint. A finished model in `out` is replaced only
    with `overwrite`. The steps end after `max_minutes`, if that comes before `max_steps`. The
    logger "fastfs.oov" gets the stages and the time that is left, at level INFO.
    """
    if isinstance(shots, tuple | list) and len(shots) != 2:
        raise InputError(f"`shots=` is a number, or the fewest and the most; got {shots!r}")
    config, objective = config or HiCEConfig(), objective or Objective()
    fewest, most = shots if isinstance(shots, tuple | list) else (shots, shots)
    draws = Draws(batch, fewest, most, config.radius, at_least("seed", seed, 0))
    every = at_least("checkpoint_every", checkpoint_every, 1)
    recipe = Recipe(objective, max_steps, rate, every, bf16, max_minutes)
    at_least("dim", dim, 1)
    min_count, device = max(at_least("min_count", min_count, 0), most), as_device(device)
    excluded = frozenset(word.lower() for word in as_list("exclude", exclude, str, "a string"))
    source = None if vectors is None or isinstance(vectors, Vectors) else open_vectors(vectors)
    if out is not None:
        check_destination(out, source is None, overwrite)
    text = index_texts(texts, Tokenizer())
    log.info(f"Indexed {text.counts.sum():,} tokens.")
    run = {"corpus": text.fingerprint(), "seed": seed}
    if source is not None:
        space = Space.counted(source.load(), text)
    elif isinstance(vectors, Vectors):
        space = Space.counted(vectors, text)
    else:
        kept = open_checkpoint(out, "skip-gram", run | {"dim": dim})
        space = _skip_gram_space(text, dim, seed, min_count, kept)
    whole, text = text, space.unseen(text)
    words, held = split_targets(text, space.index, min_count, excluded)
    log.info(f"{len(words):,} words train the model, and {len(held):,} validate it.")

    def alacarte(radius: int, count: int) -> torch.Tensor:
        return ALaCarte.fit(space, text, frequent_words(text, words, count), radius=radius).matrix

    space.extras["alacarte"] = alacarte(A_LA_CARTE_RADIUS, A_LA_CARTE_WORDS)
    run |= asdict(objective) | {"batch": batch, "rate": rate}
    run |= {"shots": [fewest, most], "vectors": space.digest(), "targets": len(words)}
    config = config.settled(True)
    if config.ngrams and has_character_cnn(out, run | asdict(config)):
        log.warning("the unfinished run in %s began without n-grams, and goes on so", out)
        config = replace(config, ngrams=False)
    checkpoint = open_checkpoint(out, "training", run | asdict(config))
    with seeded(seed, device):
        network = HiCE(space.table, config, words=shown_to_ngrams(space.vectors.words, excluded))
    network.start_from(alacarte(config.radius, START_WORDS))
    network.to(device)
    episodes = Episodes.of_text(text, words, space.index, draws)
    validation = Episodes.of_text(text, held, space.index, replace(draws, batch=128))
    training = Training(network, recipe, episodes, validation, batches=16)
    history = training.fit(progress, checkpoint)
    if fasttext:
        log.info("Training FastText.")
        hidden = unseen_by_fasttext(whole, space.index, excluded)
        space.extras["subwords"] = pretrain.fasttext(whole, space, hidden, seed=seed)
    sample = words[:: -(-len(words) // REPLAY_WORDS)]
    replay = text.contexts(sample, space.index, radius=config.radius, limit=most)
    trained = frozenset(word.lower() for word in words + held)
    past = Provenance(objective, (fewest, most), trained, excluded, replay, history)
    name, fingerprint = (
        (hub.place_of(source.identity()), source.fingerprint) if source else (None, None)
    )
    model = Embedder(network, space, past, source=name, fingerprint=fingerprint)
    mrr = validation_mrr(model, text, held, most)
    model.provenance = replace(past, history=replace(history, mrr=mrr))
    if out is not None:
        model.save(out)
        remove_checkpoints(out)
    return model


def frequent_words(text: TextIndex, words: Sequence[str], count: int) -> list[str]:
    """The words that a la carte is fitted to."""
    return sorted(words, key=text.count, reverse=True)[:count]


def _skip_gram_space(
    text: TextIndex, dim: int, seed: int, min_count: int, checkpoint: Checkpoint | None
) -> Space:
    """Train vectors on most of the text. As that is slow and not repeatable, save them."""
    if checkpoint and (saved := checkpoint.load()):
        extras = saved[1]
        vectors = Vectors(unpack_words(extras.pop("words")), extras.pop("table"))
    else:
        most, seen = pretrain.hold_out(text, min_count)
        log.info(f"Training skip-gram vectors on {most.counts.sum():,} of those tokens.")
        vectors, output = pretrain.skip_gram(most, dim=dim, seed=seed)
        extras = {"output": output, "seen": seen}
        if checkpoint:
            tensors = {"words": pack_words(vectors.words), "table": vectors.table}
            checkpoint.save({}, tensors | extras)
    return Space.counted(vectors, text, **extras)
