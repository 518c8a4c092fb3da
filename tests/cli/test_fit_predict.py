import csv
import gzip
import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from commands import built_once
from fewshot_toy import SENTENCE_MODEL, topic_tickets, train_signatures
from topics import write_topics
from typer.testing import CliRunner

from fastfs import FewShotClassifier, InputError
from fastfs.classify import saving
from fastfs.cli import app
from fastfs.text import streams

TEXTS, LABELS = topic_tickets(3, labels=("007", "NB", "None"))
TEXTS[0] += '\nsays "café", twice; really'
ROWS = [["text", "label"], *map(list, zip(TEXTS, LABELS, strict=True))]
UNTIDY = [["Tickets, May"], [], ["Id", "TEXT", "Label"]]
UNTIDY += [cells for i, row in enumerate(ROWS[1:]) for cells in ([i, *row], ["", "", ""])]


@pytest.fixture(scope="module")
def signatures(tmp_path_factory):
    return train_signatures(write_topics(tmp_path_factory.mktemp("signatures")))


@pytest.fixture(scope="module")
def start(signatures, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("start"))
        table("clean.csv", ROWS)
        return folder, json.loads(run(f"fit clean.csv --out model --encoder {signatures} --json"))


@pytest.fixture
def fitted(start, tmp_path, monkeypatch):
    """Works in a folder with clean.csv and the classifier `model`; gives the report of its fit."""
    folder, report = start
    monkeypatch.chdir(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
    monkeypatch.setattr("typer.testing._get_command", built_once)
    return report


def run(line, stdin=None):
    result = CliRunner().invoke(app, line, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def table(name, rows, encoding="utf-8", **options):
    with open(name, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **options).writerows(rows)


def workbook(name):
    book = openpyxl.Workbook()
    for row in UNTIDY:
        book.active.append(row)
    book.save(name)


def json_lines(name):
    lines = (json.dumps({"Text": text, "label": label}) + "\n" for text, label in ROWS[1:])
    Path(name).write_bytes(gzip.compress("".join(lines).encode()))


def parquet(name):
    pyarrow.parquet.write_table(pyarrow.table({"label": LABELS, "text": TEXTS}), name)


FORMS = {
    "semicolons.csv": (lambda name: table(name, UNTIDY, "utf-8-sig", delimiter=";"), ""),
    "tabs.tsv": (lambda name: table(name, UNTIDY, delimiter="\t"), ""),
    "windows.csv": (lambda name: table(name, UNTIDY, "cp1252"), "--encoding cp1252"),
    "unicode.txt": (
        lambda name: table(name, UNTIDY, "utf-16", delimiter="\t"),
        "--encoding utf-16 --text-column text",
    ),
    "named.csv": (lambda name: table(name, [["Wish", "Team"], *ROWS[1:]]), "--text-column wish"),
    "book.xlsx": (workbook, ""),
    "lines.jsonl.gz": (json_lines, ""),
    "frame.parquet": (parquet, ""),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_files_result(fitted, signatures, name):
    write, options = FORMS[name]
    write(name)
    label = "--label-column team" if name == "named.csv" else ""
    run(f"fit {name} --out other --encoder {signatures} {options} {label}")
    found = json.loads(run(f"predict other {name} --json {options}"))
    assert found == json.loads(run("predict model clean.csv --json"))
    assert [[row["text"], row["label"]] for row in found] == ROWS[1:]
    assert list(found[0]) == ["text", "label", "probability"]


def test_a_sentence_model_gives_the_estimators_answers(fitted):
    summary = run(f"fit - --out other --encoder {SENTENCE_MODEL}", Path("clean.csv").read_bytes())
    assert (
        "9 examples in 3 classes (3 per class)" in summary and "Leave-one-out accuracy" in summary
    )
    found = json.loads(run("predict other clean.csv --json"))
    expected = FewShotClassifier(SENTENCE_MODEL).fit(TEXTS, LABELS).predict_proba(TEXTS).max(1)
    assert [row["probability"] for row in found] == pytest.approx(expected)


def test_long_texts_are_read_whole_and_an_export_is_scored(fitted):
    table("some.csv", [ROWS[0], *ROWS[1::3]])
    table("rest.csv", [ROWS[0], *ROWS[2::3]])
    run(f"fit some.csv --out other --encoder {SENTENCE_MODEL}")
    assert FewShotClassifier.load("other").long == "mean"
    run("export other --out shipped")
    scores = [json.loads(run(f"score {each} rest.csv --json")) for each in ("other", "shipped")]
    assert scores[0]["texts"] == 3 and scores[0]["classes"] == scores[1]["classes"]


def test_csv_output_of_odd_texts_from_stdin(fitted, caplog):
    texts = ["=cmd|' /C calc'!A0", "@topic10word1", "Привет, мир", "topic11word0 " * 10_000 + "x"]
    output = run("predict model", "\n".join(texts))
    assert output == run("predict model -", "\r\n".join(texts))
    header, *rows = csv.reader(io.StringIO(output))
    assert header == ["text", "label", "probability"]
    assert [row[0] for row in rows] == ["'" + texts[0], "'" + texts[1], *texts[2:]]
    assert [row[1] for row in rows[1::2]] == ["007", "NB"] and rows[2][2] == "0.3333"
    assert "have no known word: 2" in caplog.text


def test_a_row_with_an_empty_text_keeps_its_place(fitted):
    table("new.csv", [["id", "text"], [1, ""], [2, TEXTS[4]]])
    found = json.loads(run("predict model new.csv --threshold 0.5 --json"))
    assert [(row["text"], row["label"]) for row in found] == [("", None), (TEXTS[4], "NB")]


def test_adding_equals_fitting_all_and_keeps_the_threshold(fitted, signatures):
    more = [*zip(*topic_tickets(2, seed=1, labels=("007", "NB", "None", "new")), strict=True)]
    table("more.csv", [*ROWS[:2], *more])
    table("all.csv", ROWS + more)
    run(f"fit clean.csv --out model --encoder {signatures} --threshold 0.5")
    report = json.loads(run(f"fit more.csv --out model --encoder {signatures} --add --json"))
    assert (report["class_sizes"], report["repeated"]) == ([5, 5, 5, 2], 1)
    run(f"fit all.csv --out whole --encoder {signatures}")
    assert run("predict model all.csv") == run("predict whole all.csv --threshold 0.5")
    assert run("predict model", "nonsense").endswith("nonsense,,0.2500\n")


def test_overlapping_additions_both_stay(fitted, monkeypatch):
    save, loaded = saving.save, threading.Barrier(2)

    def save_together(*arguments, **options):
        with suppress(threading.BrokenBarrierError):
            loaded.wait(1)  # without a lock, both runs get here with the same classifier
        save(*arguments, **options)

    def add(label):
        table(f"{label}.csv", [ROWS[0], [f"topic13word0 filler1 {label}", label]])
        app(f"fit {label}.csv --out model --add".split(), standalone_mode=False)

    monkeypatch.setattr(saving, "save", save_together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, "ab"))
    assert FewShotClassifier.load("model").classes_.tolist() == ["007", "NB", "None", "a", "b"]


def test_fitting_again_says_so_and_keeps_the_one_before(fitted, signatures):
    before, line = run("predict model clean.csv"), f"fit two.csv --out model --encoder {signatures}"
    table("two.csv", ROWS[:7])
    assert fitted["previous"] is None
    assert "kept in model/previous" in CliRunner().invoke(app, line).stderr
    assert "replaced" not in CliRunner().invoke(app, line).stderr  # it is the same classifier
    run("fit two.csv --out model --add --threshold 0.99")
    assert run("predict model/previous clean.csv") == before != run("predict model clean.csv")


def test_the_saved_label_for_declined_texts_is_printed(fitted):
    FewShotClassifier.load("model").set_params(threshold=0.5, declined="unsure").save("model")
    assert run("predict model", "nonsense").endswith("nonsense,unsure,0.3333\n")


def test_the_page_does_not_replace_the_models_vectors(fitted, signatures):
    vectors = shutil.copy(signatures.parent / "vectors.txt", ".")
    run(f"fit clean.csv --out own --encoder {signatures} --vectors {vectors}")
    with pytest.raises(InputError, match="would replace the input"):
        run(f"predict own clean.csv --html {vectors} --overwrite")


def test_adding_to_classes_that_are_numbers(fitted, signatures):
    FewShotClassifier(signatures).fit(*topic_tickets(2, labels=(0, 1))).save("model")
    table("old.csv", [ROWS[0], ["topic11word0", 1]])
    assert json.loads(run("fit old.csv --out model --add --json"))["class_sizes"] == [2, 3]
    with pytest.raises(InputError, match="are numbers"):
        run("fit clean.csv --out model --add")


def test_a_raw_field_does_not_replace_a_text(fitted):
    Path("new.jsonl").write_text('{"text": "filler1", "raw": "<p>From: a</p>"}')
    assert json.loads(run("predict model new.jsonl --json"))[0]["text"] == "filler1"


def test_a_terminal_gets_no_control_characters(fitted, monkeypatch, capsys):
    Path("new.txt").write_text("filler1\x1b[2J")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    app(["predict", "model", "new.txt"], standalone_mode=False)
    assert "\nfiller1 [2J," in capsys.readouterr().out


def test_explanations(fitted):
    text = "topic11word0 \x1b[2J <i>"
    shown = run("predict model --explain --neighbours 2 --html page.html", text)
    assert "topic11word0 100%" in shown and shown.count("[NB]") == 2 and "\x1b" not in shown
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;" in page and "<i>" not in page and "Nearest examples" in page
    [row] = json.loads(run("predict model --explain --json", text))
    assert row["words"][0] == ["topic11word0", 1] and row["neighbours"][0]["label"] == "NB"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit unlabelled.csv --out model", "unlabelled.csv has no labels"),
        ("fit windows.csv --out model", "`encoding=`"),
        ("fit long.csv --out model", "line 2: over the limit"),
        ("fit one.csv --out model", "two classes are needed"),
        ("fit clean.csv --out clean.csv", "is not a folder"),
        ("fit clean.csv --out absent --add", "no model at absent"),
        ("predict absent", "no model at absent"),
        ("predict model clean.csv --html clean.csv", "would replace"),
        ("predict model clean.csv --html model/config.json", "would replace"),
        ("predict model clean.csv --encoder other", "give `vectors=`"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(fitted, monkeypatch, line, message):
    monkeypatch.setattr(streams, "MAX_LINE_CHARS", 1000)
    table("unlabelled.csv", [ROWS[0], ["a", ""]])
    table("windows.csv", ROWS, "cp1252")
    table("long.csv", [ROWS[0], ["a" * 1001, "b"]])
    table("one.csv", ROWS[:3])
    before = run("predict model clean.csv")
    with pytest.raises(InputError, match=message):
        run(line)
    assert run("predict model clean.csv") == before


def test_tuning_is_reported_and_kept_by_add_until_it_is_turned_off(fitted):
    assert "runs natively" in fitted["tuning"]["note"]
    said = run(f"fit clean.csv --out tuned --encoder {SENTENCE_MODEL} --tune --seed 7")
    assert "The encoder was tuned for 7 steps" in said
    assert json.loads(run("fit --out tuned --add --json"))["tuning"]["share"]
    assert FewShotClassifier.load("tuned").seed == 7
    assert "encoder" not in run("fit --out tuned --add --no-tune")
    assert "was not tuned: " in run(f"fit clean.csv --out auto --encoder {SENTENCE_MODEL}")
    assert FewShotClassifier.load("auto").tune == "auto"
