"""The iterative heads as learners of a comparison."""

import numpy as np
import torch
from topics import write_topics

from fastfs import evaluate, text
from fastfs.classify import Task
from fastfs.compare import Plan, run


def test_they_are_tested_as_evaluate_tests_them_and_the_transductive_are_marked(tmp_path):
    folder, out = write_topics(tmp_path), tmp_path / "out"
    documents = text.read_documents(folder / "data.jsonl")
    features = torch.randn(len(documents), 8) + torch.randn(20, 8)[documents.labels]
    np.save(folder / "rows.npy", features.numpy())
    files = {"path": "data.jsonl", "splits": "splits.json", "vectors": "vectors.txt"}
    data = {key: str(folder / name) for key, name in (files | {"features": "rows.npy"}).items()}
    models = ["features+logistic", "features+tim", "signatures+soft-kmeans"]
    sizes = {"shots": [2], "query": 3, "episodes": 10, "max_steps": 2}
    results = run(Plan.from_dict({"data": [data], "models": models, **sizes}), out=out)

    split = text.read_split(folder / "splits.json")
    sampler = Task(shot=2, query=3).sampler(documents, split, "test", 0)
    for result, head in zip(results, ["logistic", "tim"], strict=False):
        wanted = evaluate(features, sampler, episodes=10, head=head).accuracies
        assert torch.equal(result.accuracies[0, 0], wanted)
    assert results[2].record["training"][0]["steps"] == 2
    for name in ("results.md", "results.tex", "report.html"):
        written = (out / name).read_text()
        assert "+tim (transductive)" in written and "+soft-kmeans (transductive)" in written
        assert "logistic (" not in written and "other queries" in written
