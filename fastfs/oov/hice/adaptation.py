"""Adapting a model to a new corpus, whose known words supply the episodes."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fastfs.arguments import at_least, checks_types
from fastfs.episodes.training.schedule import check_rate
from fastfs.errors import InputError
from fastfs.oov.benchmarks.evaluation import validation_mrr
from fastfs.oov.contexts import TextIndex
from fastfs.oov.embedder import Embedder
from fastfs.oov.files import Texts, index_texts
from fastfs.oov.hice.model import HiCE
from fastfs.oov.hice.objective import Batch
from fastfs.oov.hice.targets import Draws, Episodes, split_targets
from fastfs.oov.hice.training import Progress, Recipe, Training, batch_at
from fastfs.oov.saving import check_destination
from fastfs.storage import PathLike

METHODS = ("maml", "finetune")


def maml_loss(
    network: HiCE, source: list[Batch], new: Batch, recipe: Recipe, rate: float, second_order: bool
) -> Tensor:
    """The loss on `new` after a gradient step on each `source` batch.

    In first order the steps are constants, so backward gives the gradient at the moved point.
    """
    moved: dict[str, Tensor] = dict(network.named_parameters())
    for batch in source:
        # Only the plain attention kernel has second derivatives.
        with sdpa_kernel(SDPBackend.MATH) if second_order else nullcontext():
            loss = recipe.loss(network, batch, moved)
        slopes = torch.autograd.grad(
            loss, list(moved.values()), create_graph=second_order, materialize_grads=True
        )
        moved = {name: moved[name] - rate * s for name, s in zip(moved, slopes, strict=True)}
    return recipe.loss(network, new, moved)


@checks_types
def adapt(
    model: Embedder,
    texts: Texts | TextIndex,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    method: str = "maml",
    second_order: bool = False,
    max_steps: int = 200,
    batch: int = Draws.batch,
    rate: float = 5e-4,
    inner_steps: int = 4,
    inner_rate: float = 5e-4,
    min_count: int = 6,
    bf16: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Embedder:
    """A copy of `model`, at the step that does best on validation words of the new text.

    With `out`, it is saved there. A model in that folder is replaced only with `overwrite`.
    """
    if inner_rate != 0:
        check_rate("inner_rate", inner_rate)
    if method not in METHODS:
        raise InputError(f"`method=` must be one of {METHODS}, not {method!r}")
    if second_order and method != "maml":
        raise InputError('`second_order=True` is for `method="maml"` only')
    at_least("inner_steps", inner_steps, 1)
    past, index, table = model.provenance, model._space.index, model.network.table
    every, radius = max(1, at_least("max_steps", max_steps, 1) // 8), model.network.config.radius
    recipe = Recipe(past.objective, max_steps, rate, every, bf16)
    fewest, most = (min(shots, at_least("min_count", min_count, 1)) for shots in past.shots)
    draws = Draws(batch, fewest, most, radius, at_least("seed", seed, 0))
    if out is not None:
        check_destination(out, model._source is None, overwrite)
    text = index_texts(texts, model.tokenizer)
    words, held = split_targets(text, index, min_count, past.excluded)
    adapted = copy.copy(model)
    adapted.network = network = copy.deepcopy(model.network, {id(table): table})  # all but that
    episodes, validation = (Episodes.of_text(text, part, index, draws) for part in (words, held))
    run = Training(network, recipe, episodes, validation, batches=8)
    run.pace.shortened_by = "max_steps"
    kept, sizes = past.replay, Draws(batch, *past.shots, seed=seed)
    replay = Episodes(kept.spellings, index, kept.owners, kept.ids.__getitem__, sizes)

    def after_source_steps(new: Batch) -> Tensor:
        steps = range(run.steps * inner_steps, (run.steps + 1) * inner_steps)
        source = [batch_at(network, replay, step) for step in steps]
        return maml_loss(network, source, new, recipe, inner_rate, second_order)

    if method == "maml":
        run.loss = after_source_steps
    trained = past.trained | {word.lower() for word in words + held}
    history = run.fit(progress)
    mrr = validation_mrr(adapted, text, held, most, unadapted=model.infer)
    adapted.provenance = replace(past, trained=trained, history=replace(history, mrr=mrr))
    if out is not None:
        adapted.save(out)
    return adapted
