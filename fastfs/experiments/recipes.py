"""Turns a method's default recipe and the user's into the schedules to try on a class split."""

from dataclasses import replace
from typing import Any

from fastfs.episodes.training.schedule import SIZE_PREFIXES, Recipe, Schedule, schedules_of
from fastfs.errors import InputError
from fastfs.experiments.task import Task
from fastfs.methods.registry import Method
from fastfs.text import ClassSplit, Documents


def schedules_for(
    method: Method, recipe: Recipe, task: Task, documents: Documents, split: ClassSplit
) -> list[Schedule]:
    """The schedules to choose from. The user's `recipe` overrides the method's, field by field."""
    try:
        found = schedules_of({**method.recipe, **recipe})
    except InputError as error:
        raise InputError(f"the recipe of {method.name}: {error}") from None
    if len({str(each.sizes("val")) for each in found}) > 1:
        raise InputError(
            f"the recipe of {method.name}: all candidates are validated on the same episodes, so "
            "their sizes cannot be lists"
        )
    if not (method.trains and any(each.max_steps for each in found)):
        found = found[:1]  # they would all give the same model
    for part, prefix in SIZE_PREFIXES.items():
        if not any(each.sizes(part) for each in found):
            continue
        rows = documents.labels.bincount()[split.indices(documents, part)].tolist()
        if task.groups:  # a group is known to fill only the test's episodes
            rows = [task.most_shots + task.queries_per_class] * task.most_ways
        for place, each in enumerate(found):
            fitted = _fitted_sizes(each.sizes(part), task, rows, method.learner.fixed_way)
            defaults: dict[str, Any] = {prefix + name: size for name, size in fitted.items()}
            found[place] = replace(each, **{k: v for k, v in defaults.items() if k not in recipe})
            way = found[place].sizes(part).get("way", task.way)
            if method.learner.fixed_way and way != task.way:
                raise InputError(
                    f"{method.name} has an output for each class, so its recipe's {prefix}way "
                    "must be that of the test"
                )
    return [*dict.fromkeys(found)]


def resized(task: Task, sizes: dict[str, Any]) -> Task:
    """`task` with another way, shot or query."""
    return replace(task, **sizes, queries=None if "query" in sizes else task.queries)


def _fitted_sizes(
    sizes: dict[str, int], task: Task, rows: list[int], fixed_way: bool
) -> dict[str, int]:
    """Lower a method's default `sizes` to what classes with these numbers of `rows` can fill."""
    wanted = resized(task, sizes)
    if task.skip_small:
        need = min(each.most_shots + each.queries_per_class for each in (task, wanted))
        rows = [count for count in rows if count >= need]
    smallest = min(rows, default=0)
    shot = min(wanted.most_shots, smallest - 1) if "shot" in sizes else wanted.most_shots
    most = {"way": max(len(rows), 2), "shot": max(shot, 1), "query": max(smallest - shot, 1)}
    fitted = {name: min(size, most[name]) for name, size in sizes.items()}
    return fitted | ({"way": task.most_ways} if fixed_way and "way" in sizes else {})
