"""Samplers, evaluation with other heads, comparisons, and training on episodes."""

import json
from functools import partial

import numpy as np
import torch

import fastfs
from bench.plain import loops
from bench.speed.surveyed import Case, labelled_texts, word_vectors, write_texts
from fastfs import compare
from fastfs.classify import Task, TrainedModel
from fastfs.episodes import EpisodeBatchSampler, ListSampler, Schedule, VariableSampler
from fastfs.nn.names import HEADS
from fastfs.profiling.plain import heads
from fastfs.profiling.plain.episodes import targets
from fastfs.text import open_vectors, read_documents

WAY, SHOT, QUERY = 8, 3, 10
TASK = {"way": WAY, "shot": SHOT, "query": QUERY}


def plain_accuracies(name, features, drawn):
    y, truth = targets(WAY, SHOT, features).T, torch.arange(WAY * QUERY) // QUERY
    head, found = HEADS[name]().requires_grad_(False), []
    for support, query in zip(drawn.support.split(8), drawn.query.split(8), strict=True):
        x, z = torch.embedding(features, support), torch.embedding(features, query)
        found.append((heads.FORMS[name][0](x, y, z, head).max(2)[1] == truth).float().mean(1))
    return torch.cat(found)


def cases(large, folder):
    classes, rows, count = (400, 250, 2000) if large else (12, 40, 20)
    labels, pool = torch.arange(classes * rows) % classes, f"{classes * rows:,} rows"
    features, some = torch.randn(len(labels), 256), f"{count:,} episodes"
    sampler = fastfs.EpisodeSampler(labels, **TASK)
    uneven = VariableSampler(labels, way=(4, WAY), shot=(1, 5), queries=30, dirichlet=2.0)
    drawn, by_loop = (
        sampler.sample(0, count),
        partial(loops.draw, *sampler.draw_arguments(0, count)),
    )
    yield Case(
        "EpisodeSampler()",
        pool,
        lambda: fastfs.EpisodeSampler(labels, **TASK),
        "NumPy",
        lambda: np.split(labels.numpy().argsort(kind="stable"), np.bincount(labels).cumsum()),
    )
    yield Case("EpisodeSampler.sample", some, lambda: sampler.sample(0, count), "a loop", by_loop)
    yield Case("VariableSampler.sample", some, lambda: uneven.sample(0, count), "a loop", by_loop)
    yield Case(
        "EpisodeBatchSampler",
        some,
        lambda: list(EpisodeBatchSampler(sampler, count)),
        "a loop",
        by_loop,
    )
    evaluate = partial(fastfs.evaluate, features, episodes=count)
    for name in ("prototype", "nearest"):
        plain = partial(plain_accuracies, name, features, drawn)
        yield Case(
            f"evaluate, {name}", some, partial(evaluate, sampler, head=name), "plain PyTorch", plain
        )
    ridge = "plain PyTorch", partial(plain_accuracies, "ridge", features, drawn)
    yield Case("evaluate, by class", some, partial(evaluate, sampler, by_class=True), *ridge)
    yield Case("evaluate, uneven", some, partial(evaluate, uneven), *ridge)

    lists = [{"support": s.tolist(), "query": q.tolist()} for _, s, q in zip(*drawn, strict=True)]
    path = folder / "episodes.jsonl"
    yield Case(
        "ListSampler()",
        some,
        lambda: ListSampler(labels, lists),
        "torch.tensor",
        lambda: labels[torch.tensor([each["support"] + each["query"] for each in lists])],
    )
    yield Case("evaluate, listed", some, partial(evaluate, ListSampler(labels, lists)), *ridge)
    write = partial(compare.write_episodes, path, sampler, labels, episodes=count)
    write()
    yield Case(
        "write_episodes",
        some,
        write,
        "json",
        lambda: (folder / "plain").write_text("\n".join(map(json.dumps, lists))),
    )
    yield Case(
        "read_episodes",
        some,
        lambda: compare.read_episodes(path, labels),
        "json",
        lambda: list(map(json.loads, path.read_text().splitlines())),
    )
    settings = {"ways": [WAY], "shots": [SHOT], "query": QUERY, "episodes": count, "splits": "all"}
    plan = compare.Plan.of(labels, features=features, models=["ridge", "prototype"], **settings)
    yield Case(
        "compare.run",
        some,
        lambda: compare.table(compare.run(plan)),
        "plain PyTorch",
        lambda: [plain_accuracies(name, features, drawn) for name in ("ridge", "prototype")],
    )
    yield from trained_models(large, folder)


def trained_models(large, folder):
    count, steps = (20_000, 200) if large else (600, 20)
    write_texts(folder / "texts.csv", *labelled_texts(count, 20))
    word_vectors(5000, 100).save(folder / "vectors")
    documents, vectors = read_documents(folder / "texts.csv"), open_vectors(folder / "vectors")
    task, size = Task(query=10), f"{count:,} texts"
    schedule, split = Schedule(max_steps=steps), task.random_split(documents, 0)
    train = partial(TrainedModel.train, documents, split, vectors, task=task, schedule=schedule)
    yield Case("TrainedModel.train", f"{size}, {steps} steps", train)
    trained, _ = train()
    yield Case("TrainedModel.save", size, lambda: trained.save(folder / "model"))
    trained.save(folder / "model")
    yield Case(
        "TrainedModel.load and bind",
        size,
        lambda: TrainedModel.load(folder / "model").bind(documents),
    )
