"""The accuracy page's short tables, each worked out from several files or rows of bench/results."""

from bench import results

SETS = ("HuffPost", "Banking77", "CLINC150", "FewRel16", "Reuters", "20 Newsgroups")
# Each model, with the ending of the name of its tables in bench/accuracy/methods.toml.
MODELS = {
    "signatures": "",
    "signatures-plus": "",
    "sentence+ridge": ", encoder",
    "signatures-joint": ", encoder",
}


def figure(name, column, *start):
    """The number that opens `column`, in the accuracy file's row whose first cells are `start`."""
    rows = results.read(f"accuracy/{name}")
    (row,) = (row for row in rows if tuple(row.values())[: len(start)] == start)
    return row[column].split()[0]


def shots(name, data, model):
    found = (figure(name, "accuracy", data, model, shot) for shot in "15")
    return " / ".join(f"{float(each):.1f}" for each in found)


def classifier_tasks():
    def labels(data):
        columns = ("fastfs", "Logistic regression")
        return [figure("classifier-labels", each, data) for each in columns]

    auroc = ("AUROC of `score_samples`", "AUROC of the top probability")
    declining = [figure("classifier-declining", each, "CLINC150", "5") for each in auroc]
    chosen = ("By `suggest`", "At random")
    suggest = [figure("classifier-suggest", "Mean accuracy", each) for each in chosen]
    rows = [
        ("Several labels, NLU++ banking (micro-F1)", *labels("Banking"), "logistic regression"),
        ("Several labels, NLU++ hotels (micro-F1)", *labels("Hotels"), "logistic regression"),
        ("Texts that fit no class, CLINC150 (AUROC)", *declining, "the top probability"),
        ("385 labels from `suggest`, Banking77 (accuracy)", *suggest, "random choice"),
    ]
    return [
        {"Task": task, "fastfs": ours, "Baseline": f"{theirs} ({baseline})"}
        for task, ours, theirs, baseline in rows
    ]


def methods():
    return [
        {
            "Data": data,
            **{f"`{model}`": shots("methods", data + end, model) for model, end in MODELS.items()},
        }
        for data in SETS
    ]


def setfit():
    columns = {"": "Score", ", seconds": "CPU seconds to fit the first draw"}
    return [
        {"Data": data}
        | {
            name + end: figure("classifier-tuning-test", column, "e5", "8", data, method)
            for end, column in columns.items()
            for name, method in (("fastfs", "auto"), ("SetFit", "setfit"))
        }
        for data in ("AG News", "AmazonCF", "CR", "Emotion", "SST-5", "Mean of the five sets")
    ]


def tuned():
    rows = results.read("accuracy/methods")
    models = dict.fromkeys(row["model"] for row in rows if row["dataset"] == "HuffPost, tuned")
    models = sorted(
        models, key=lambda name: ("names" in name, "tuned" in name, "no steps" not in name)
    )
    return [
        {"Method": model, **{data: shots("methods", f"{data}, tuned", model) for data in SETS[:2]}}
        for model in models
    ]


def five_splits():
    rows = results.read("accuracy/five-splits")
    sets, models = (dict.fromkeys(row[key] for row in rows) for key in ("dataset", "model"))
    return [
        {"Data": data, **{f"`{each}`": shots("five-splits", data, each) for each in models}}
        for data in sets
    ]


def heads():
    def cell(data, queries, head):
        name = f"heads-{data.lower()}"
        return " / ".join(figure(name, f"{queries}, {shot}-shot", head) for shot in (1, 5))

    shown = ("`ridge` (`lam`)", "`soft-kmeans` (`similarity`, `temperature`, `steps`)")
    shown += ("`pt-map` (`temperature`)",)
    return [
        {"Queries": f"{data}, {kind}", **{h.split()[0]: cell(data, queries, h) for h in shown}}
        for data in ("HuffPost", "Banking77")
        for queries, kind in (("Balanced", "balanced"), ("Dirichlet", "uneven"))
    ]


def new_words():
    tests = {
        "Wikipedia's words, 2 sentences (MRR)": ("held-out-words-fresh-text", "MRR K=2"),
        "The same, 6 sentences": ("held-out-words-fresh-text", "MRR K=6"),
        "Biomedical text, 2 sentences (MRR)": ("jnlpba-words", "MRR K=2"),
        "One definition (MRR)": ("definitions", "MRR"),
        "Rare words, 1 sentence (Spearman)": ("crw", "Spearman K=1"),
    }
    rows = []
    for test, (name, column) in tests.items():
        hice, alone, carte, *fasttext = (
            figure(f"oov-{name}", column, method)
            for method in (
                *("HiCE", "HiCE, sentences alone", "a la carte"),
                *("FastText", "FastText, fitted for rank"),
            )
        )
        baselines = {"FastText": max(fasttext, key=float), "A la carte": carte}
        rows.append({"Test": test, "HiCE": hice, "Without spelling": alone, **baselines})
    return rows


def new_tokens():
    titles = {"mean of the word's pieces": "Mean of the word's pieces"}
    titles["`add_tokens`, 6 sentences"] = "`add_tokens`"
    models = {}
    for row in results.read("accuracy/new-tokens"):
        if title := titles.get(row["Row"]):
            models.setdefault(row["Model"], {"Model": row["Model"]})[title] = row["Gap closed"]
    return list(models.values())


TABLES = {
    f"summary/{make.__name__}": make
    for make in (
        setfit,
        classifier_tasks,
        methods,
        tuned,
        five_splits,
        heads,
        new_words,
        new_tokens,
    )
}
