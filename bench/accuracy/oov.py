"""Make the tables of docs/accuracy.md.

    python -m bench.accuracy.oov DATA WORK                        # the headline tables
    python -m bench.accuracy.oov DATA WORK --also tagging paper   # and slower ones

Each finished stage is kept in WORK, so a run that was stopped goes on where it was. Delete a
stage's file or folder to make it again. DATA holds these folders:

    enwiki2015         one tokenised paragraph per line, in eight *.txt* files
    chimera            with dataset.txt, which names the source words
    nonce_definitions  wnut17  ritter_pos
    crw_dev            the CRW development set
    jnlpba             its training part is rebuilt from the standoff files

The words under test are never training targets, and their n-grams are not used. All but Chimera's
are also cut from FastText's text, which is all eight shards for 2 epochs, where skip-gram has 5.
HiCE's settings were chosen on about 1,000 validation words, JNLPBA's other words, the 700 training
definitions, the Rare Words pairs that are not in CRW, and Chimera's 220 training trials. A ± is
half of a 95% bootstrap interval over the test items, for one seed. Skip-gram on several threads is
not repeatable, so a new run differs a little.

"HiCE paper" is `fastfs oov train --loss cosine --no-linear-path --max-steps 4000`. Each transformer
stack has one block, where the authors have two. An adapted model takes 64 first-order steps on the
task's text.
"""

import json
import logging
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np

from bench import results
from fastfs import oov
from fastfs.oov import pretrain
from fastfs.oov.benchmarks import baselines
from fastfs.oov.benchmarks.evaluation import no_vectors
from fastfs.oov.benchmarks.intrinsic import SHOTS, Chimera, HeldOut, Nonce, RareWords, Setup
from fastfs.oov.benchmarks.scores import Score, markdown_table
from fastfs.oov.benchmarks.tagging import Tagging
from fastfs.oov.files import index_texts, matching, read_fields, read_texts
from fastfs.oov.hice.fitting import frequent_words
from fastfs.oov.hice.targets import VALIDATION, split_targets, unseen_by_fasttext
from fastfs.oov.space import Space
from fastfs.storage import atomic_write, load_folder, save_folder
from fastfs.text import Tokenizer, open_vectors, read_lines

HEADLINE, QUICK = "HiCE", "HiCE, 200 steps"
# Each model trains on the fresh shard. What is not named here is the default.
MODELS = {QUICK: {"max_steps": 200}, HEADLINE: {}}
# But this one trains on the vectors' own text, which flatters every method that reads sentences.
SEEN_MODELS = {f"HiCE, {n:,} steps on seen text": {"max_steps": n} for n in (2000, 6000)}
CNN_MODELS = {"HiCE, character CNN": {"config": oov.HiCEConfig(ngrams=False)}}
PAPER = {"objective": oov.Objective(cosine=1, contrastive=0), "max_steps": 4000}
PAPER_MODELS = {
    "HiCE paper, no morphology": {
        **PAPER,
        "config": oov.HiCEConfig(linear_path=False, morphology="none"),
    },
    "HiCE paper": {**PAPER, "config": oov.HiCEConfig(linear_path=False)},
}
ADAPTATIONS = {"fine-tuned": {"method": "finetune"}, "MAML": {"method": "maml"}}
ADAPTED, ADAPTATION_STEPS = ("HiCE paper", HEADLINE), 64
# With `--also tuning`, each baseline's settings are chosen from these on the validation words.
GRIDS = {
    "word2vec": {"radius": [5, 12], "rate": [0.025, 0.1, 0.2, 0.4, 0.8]},
    "FastText": {},
    "FastText, fitted for rank": {"words": [3000, 8000, 16_000]},
    "additive": {"radius": [3, 5, 12, 15]},
    "additive, no stop words": {"radius": [5, 12, 15], "stop_words": [100, 300, 1000, 3000]},
    "nonce2vec": {"rate": [1.0, 3.0, 6.0, 12.0, 24.0], "threshold": [1000, 10_000]},
    "a la carte": {"radius": [8, 12, 15], "words": [3000, 8000]},
}
SETTINGS = {  # chosen from those grids on seen text, and used without `--also tuning`
    "word2vec": {"radius": 12, "rate": 0.4},
    "FastText": {},
    "FastText, fitted for rank": {"words": 8000},
    "additive": {"radius": 5},
    "additive, no stop words": {"radius": 15, "stop_words": 1000},
    "nonce2vec": {"rate": 6.0, "threshold": 10_000},
    "a la carte": {"radius": 8, "words": 3000},
}
FASTTEXT = ["FastText", "FastText, fitted for rank"]
# The held-out cosine is also contested with the settings that are best for it.
BY_COSINE = {f"{name}, set for cosine": name for name in ("word2vec", "nonce2vec", "a la carte")}
FRESH, SEEN, BIOMEDICAL = "Held-out words, fresh text", "Held-out words, seen text", "JNLPBA words"
TAGGING = {"WNUT-17": "wnut17", "JNLPBA": "jnlpba", "Twitter POS": "ritter_pos"}
COMPARED = {  # the columns with paired differences
    FRESH: [f"MRR K={k}" for k in SHOTS],
    SEEN: [],
    BIOMEDICAL: [f"MRR K={k}" for k in SHOTS],
    "Definitions": ["MRR"],
    "CRW": [f"Spearman K={k}" for k in RareWords.SHOTS],
    "Chimera": ["test mean", "all mean"],
    "WNUT-17": ["F1"],
    "JNLPBA": ["F1"],
    "Twitter POS": ["accuracy"],
}
EXTRAS = ["tagging", "paper", "cnn", "adaptation", "tuning"]
log = logging.getLogger("fastfs.oov")


def slug(name):
    return "-".join(name.lower().replace(",", "").split())


class Run:
    def __init__(self, data, work, bf16=False, also=()):
        self.data, self.work, self.bf16, self.also = data, work, bf16, also
        self.models = (PAPER_MODELS if "paper" in also else {}) | MODELS
        self.models |= CNN_MODELS if "cnn" in also else {}
        for name in ("model", "task", "adapted", "baseline"):
            setattr(self, name, cache(getattr(self, name)))

    def kept_json(self, name, make):
        path = self.work / f"{name}.json"
        if not path.exists():
            log.info(name)
            value = make()
            with atomic_write(path) as file:
                json.dump(value, file)
        return json.loads(path.read_text())

    def kept_tensor(self, name, make):
        folder, form = self.work / name, {"kind": "oov-fresh-table", "version": 1}
        if not (folder / "config.json").exists():
            log.info(name)
            save_folder(folder, **form, config={}, tensors={name: make()})
        return load_folder(folder, **form)[1][name]

    def shards(self, which):
        files = matching(self.data / "enwiki2015", "*.txt*")[which]
        return index_texts(read_texts(files, pretokenized=True), Tokenizer())

    @cached_property
    def seen(self):
        """The text that skip-gram learns the vectors from."""
        return self.shards(slice(-1))

    @cached_property
    def fresh(self):
        """The last shard, which the vectors never see."""
        return self.shards(slice(-1, None))

    @cached_property
    def rare_words(self):
        """The words that the definitions and CRW ask for."""
        files = matching(self.data / "nonce_definitions", "*.txt*")
        nonces = {fields[0] for file in files for _, fields in read_fields(file, 2, "utf-8")}
        pairs = read_fields(matching(self.data / "crw_dev", "CRW*")[0], 3, "utf-8")
        return nonces | {fields[1] for _, fields in pairs}

    @cached_property
    def excluded(self):
        """Those, and the pairs of words that the chimeras are made from."""
        path = matching(self.data / "chimera", "dataset*")[0]
        rows = list(read_lines(path, encoding="latin-1", newline="\n"))[1:]
        return self.rare_words | {word for row in rows for word in row.split("\t")[8].split("_")}

    @cached_property
    def space(self):
        def skip_gram():
            vectors, output = pretrain.skip_gram(self.seen)
            vectors.save(self.work / "vectors")
            return output

        output = self.kept_tensor("output", skip_gram)
        vectors = open_vectors(self.work / "vectors").load()
        counts = self.kept_tensor("counts", lambda: Space.counted(vectors, self.seen).counts)
        return Space(vectors, counts, {"output": output})

    def model(self, name):
        folder = self.work / "models" / slug(name)
        if (folder / "config.json").exists():
            return oov.Embedder.load(folder)
        self.space  # noqa: B018 (trains the vectors)
        log.info(name)
        options = {"vectors": self.work / "vectors", "exclude": self.excluded, "bf16": self.bf16}
        text = self.seen if name in SEEN_MODELS else self.fresh
        model = oov.train(text, out=folder, **options, **(self.models | SEEN_MODELS)[name])
        log.info(f"{name}: validation MRR {model.provenance.history.mrr}")
        return model

    def adapted(self, name, how, task):
        task = "JNLPBA" if task == BIOMEDICAL else task
        folder = self.work / "models" / slug(f"{name} {how} {task}")
        if not (folder / "config.json").exists():
            options = {**ADAPTATIONS[how], "max_steps": ADAPTATION_STEPS, "bf16": self.bf16}
            oov.adapt(self.model(name), self.task(task).text, out=folder, **options)
        return oov.Embedder.load(folder)

    def task(self, name):
        setup = Setup(self.space, encoding="latin-1" if name == "Chimera" else "utf-8")
        if name in TAGGING:
            return Tagging(setup, self.data / TAGGING[name])
        if name == "Validation":
            return HeldOut(setup, self.fresh, min_count=6, buckets=VALIDATION)
        if name == FRESH:
            return HeldOut(setup, self.fresh, min_count=6)
        if name == SEEN:
            return HeldOut(setup, self.seen, min_count=50)
        if name == BIOMEDICAL:
            return HeldOut(setup, self.task("JNLPBA").text, min_count=6, draws=5)
        if name == "Chimera":
            return Chimera(setup, self.data / "chimera")
        if name == "Definitions":
            return Nonce(setup, self.data / "nonce_definitions")
        return RareWords(setup, self.data / "crw_dev")

    def frequent_targets(self, count):
        words, _ = split_targets(self.seen, self.space.index, 16, self.excluded)
        return frequent_words(self.seen, words, count)

    def build_baseline(self, name, settings):
        if name.startswith("FastText"):

            def fasttext():
                text = self.shards(slice(None))
                hidden = unseen_by_fasttext(text, self.space.index, self.rare_words)
                return pretrain.fasttext(text, self.space, hidden)

            self.space.extras["subwords"] = self.kept_tensor("subwords", fasttext)
            if name == "FastText":
                return baselines.FastText(self.space)
            return baselines.FastText.for_rank(self.space, self.frequent_targets(settings["words"]))
        if name == "a la carte":
            radius, count = settings["radius"], settings["words"]

            def fit():
                words = self.frequent_targets(count)
                return baselines.ALaCarte.fit(self.space, self.seen, words, radius=radius).matrix

            matrix = self.kept_tensor(f"alacarte-{radius}-{count}", fit)
            return baselines.ALaCarte(self.space, matrix, radius)
        kinds = {"word2vec": baselines.Word2Vec, "nonce2vec": baselines.Nonce2Vec}
        return kinds.get(name, baselines.Additive)(self.space, **settings)

    def settings(self, name, measure=None):
        """The best by mean MRR, or by cosine for the additive methods, whose MRR is near zero."""
        if "tuning" not in self.also or not GRIDS[name]:
            return SETTINGS[name]
        measure = measure or ("cosine" if name.startswith("additive") else "MRR")

        def trial(values):
            settings = dict(zip(GRIDS[name], values, strict=True))
            scores = self.task("Validation").score(self.build_baseline(name, settings))
            means = {
                m: np.mean([scores[f"{m} K={k}"].value for k in SHOTS]) for m in ("MRR", "cosine")
            }
            return {"settings": settings, **means}

        tried = [
            self.kept_json(f"tuning/{slug(name)}/{list(values)}", partial(trial, values))
            for values in product(*GRIDS[name].values())
        ]
        return max(tried, key=lambda each: each[measure])["settings"]

    def baseline(self, name, measure=None):
        return self.build_baseline(name, self.settings(name, measure))

    def spelling_alone(self, contexts):
        return self.model(HEADLINE).infer(contexts.first(0))

    def sentences_alone(self, contexts):
        return self.model(HEADLINE).infer(contexts, morphology=False)

    def methods(self, task):
        """Each row's name, and a function that makes its method."""
        names = {SEEN: ["a la carte"]} | dict.fromkeys(TAGGING, FASTTEXT)
        rows = {"zeros": lambda: no_vectors(self.space)} if task in TAGGING else {}
        rows |= {name: partial(self.baseline, name) for name in names.get(task, GRIDS)}
        if task == FRESH and "tuning" in self.also:
            rows |= {row: partial(self.baseline, name, "cosine") for row, name in BY_COSINE.items()}
        adapting = "adaptation" in self.also and task not in (FRESH, SEEN)
        for name in self.models | (SEEN_MODELS if task == SEEN else {}):
            if task in TAGGING and name == QUICK:
                continue
            if name == HEADLINE and task not in (SEEN, "Chimera", *TAGGING):
                rows[f"{name}, spelling alone"] = lambda: self.spelling_alone
                rows[f"{name}, sentences alone"] = lambda: self.sentences_alone
            rows[name] = lambda name=name: self.model(name).infer
            for how in ADAPTATIONS if adapting and name in ADAPTED else ():
                rows[f"{name}, {how}"] = lambda n=name, h=how: self.adapted(n, h, task).infer
        spelled = task != "Chimera"
        return {row: make for row, make in rows.items() if spelled or row not in FASTTEXT}

    def scores(self, task, row):
        def measure():
            scores = self.task(task).score(self.methods(task)[row]())
            return {column: [s.value, s.resampled.tolist()] for column, s in scores.items()}

        name = slug(row)
        if row in GRIDS and (settings := self.settings(row)) != SETTINGS[row]:
            name += f" {list(settings.values())}"
        kept = self.kept_json(f"scores/{slug(task)}/{name}", measure)
        return {column: Score(value, np.array(draws)) for column, (value, draws) in kept.items()}


def difference(score):
    low, high = score.interval
    return f"{score.value:+.3f} ({low:+.3f} to {high:+.3f})"


def paired_differences(table):
    """The headline model less the better FastText row, and less the best of the other baselines."""
    others = ["zeros", *(name for name in GRIDS if name not in FASTTEXT)]
    rivals = {"From FastText": FASTTEXT, "From the best other baseline": others}
    pairs = {}
    for task, rows in table.items():
        for column in COMPARED[task]:
            scores, cells = {name: row[column] for name, row in rows.items()}, {}
            for heading, names in rivals.items():
                if present := [name for name in names if name in scores]:
                    best = max(present, key=lambda name: scores[name].value)
                    cells[heading] = difference(scores[HEADLINE] - scores[best])
            pairs[f"{task}, {column}"] = cells | {"That baseline": best}
    first, last = (table[BIOMEDICAL][HEADLINE][f"MRR K={k}"] for k in (SHOTS[0], SHOTS[-1]))
    gain = f"On JNLPBA's words, MRR at K={SHOTS[-1]} less that at K={SHOTS[0]}"
    return pairs, f"{gain}: {difference(last - first)}."


def show(options, title, rows, heading="Method"):
    """Prints and saves `rows[name][column]`."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = [[name, *(str(row.get(c, "-")) for c in columns)] for name, row in rows.items()]
    print(f"### {title}\n")
    results.report(options, f"accuracy/oov-{slug(title)}", [heading, *columns], cells)


def report(run, options):
    tasks = [task for task in COMPARED if task not in TAGGING or "tagging" in run.also]
    table = {task: {row: run.scores(task, row) for row in run.methods(task)} for task in tasks}
    for task in tasks:
        summary = run.kept_json(f"summaries/{slug(task)}", lambda task=task: run.task(task).summary)
        show(options, task, table[task])
        print(f"{summary}.\n")
    pairs, gain = paired_differences(table)
    show(options, "Paired differences", pairs, "Score")
    print(f"{gain}\n")
    chosen = {name: run.settings(name) for name in GRIDS if GRIDS[name]}
    if "tuning" in run.also:
        chosen |= {row: run.settings(name, "cosine") for row, name in BY_COSINE.items()}
    chosen = {row: {"Settings": json.dumps(settings)} for row, settings in chosen.items()}
    print(f"### Baselines' settings\n\n{markdown_table(chosen)}")


def main():
    parser = results.parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--also", nargs="+", choices=EXTRAS, default=[], help="slower parts")
    parser.add_argument("--bf16", action="store_true", help="train in bfloat16")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    report(Run(arguments.data, arguments.work, arguments.bf16, arguments.also), arguments)


if __name__ == "__main__":
    main()
