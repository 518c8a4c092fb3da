"""The loop of a person with a spreadsheet: fit, suggest, predict, correct, add, score, remove."""

import csv
import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest
from commands import built_once
from fewshot_toy import NamedBagOfWords, tickets
from typer.testing import CliRunner

from fastfs import FewShotClassifier, InputError
from fastfs.classify import load_classifier
from fastfs.classify.model import Classifier
from fastfs.cli import app
from fastfs.encoders.opening import OwnEncoder
from fastfs.labelling import ClassifierFolder, LabelReader
from fastfs.labelling.corrections import named_classes
from fastfs.text.tables.columns import USUAL_TEXT
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.writing import write_table

CLASSES = ["apple", "mango", "zebra"]
ROWS = [*zip(*tickets(CLASSES, 8, noise=1), strict=True)]
NEW = ["=apple applex", "mango mangoy", "zebraz zebra", "lorem ipsum dolor"]
FIXTURES = Path(__file__).parent / "fixtures"


class Words(NamedBagOfWords):
    """It stands in for a sentence model."""

    prompt, precision, long = None, "auto", "mean"


def work_in(folder, patch):
    """With a bag of words for every encoder."""
    patch.chdir(folder)
    patch.setattr("typer.testing._get_command", built_once)
    patch.setattr("fastfs.classify.encoding.open_encoder", lambda *_, **__: OwnEncoder(Words()))
    patch.setattr("fastfs.classify.saving.encoders._open", lambda *_: OwnEncoder(Words()))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        work_in(folder := tmp_path_factory.mktemp("start"), patch)
        table("a.csv", ["text", "label"], *ROWS)
        table("new.csv", ["id", "text"], *((f"00{i}", text) for i, text in enumerate(NEW)))
        run("fit a.csv --out model")
    return folder


@pytest.fixture(autouse=True)
def model(start, tmp_path, monkeypatch):
    """Works in a folder with a.csv, new.csv and `model`."""
    work_in(shutil.copytree(start, tmp_path, dirs_exist_ok=True), monkeypatch)


def run(line):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def table(name, *rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def columns(name):
    sheet = Sheet.read(name, USUAL_TEXT)
    cells = ([cell or None for cell in column] for column in zip(*sheet.body(), strict=True))
    return dict(zip(sheet.header, cells, strict=True))


def correct(name, changes, column="label"):
    cells = [changes.get(row, cell) for row, cell in enumerate(columns(name)[column])]
    write_table(name, replace(Sheet.read(name, USUAL_TEXT), added={column: cells}))


def stored(folder="model"):
    return {row["text"]: row["label"] for row in run(f"examples {folder} --json")}


@pytest.mark.parametrize("form", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_answers_are_corrected_and_added(form):
    out = f"answers.{form}"
    summary = run(f"predict model new.csv --out {out} --false-alarms 0.05 --json")
    found = columns(out)
    assert found["id"] == ["000", "001", "002", "003"]
    assert found["label"] == [*CLASSES, None] and found["best_guess"][3] in CLASSES
    assert found["review_reason"] == [None, None, None, "fits no class"]
    assert (summary["rows"], summary["needs_review"]) == (4, 1)
    expected = load_classifier("model").explain(NEW)
    assert found["runner_up"] == [each.runner_up for each in expected]
    assert [*map(float, found["probability"])] == [round(e.probability, 4) for e in expected]

    correct(out, {1: "zebras"})
    correct(out, {2: "x"}, "label_confirmed")
    shown = run(f"fit {out} --out model --add")
    assert "New class: 'zebras'. Is it a slip for 'zebra'?" in shown
    assert "Corrected answers: 1. Confirmed: 1." in shown and "not learned: 1." in shown
    assert [stored().get(text) for text in NEW] == [None, "zebras", "zebra", None]
    correct(out, {1: "mango", 2: "apple"})  # its own guess for row 1 changes nothing
    report = run(f"fit {out} --out model --add --all-checked --json")
    assert (report["replaced"], report["overruled"], report["guesses"]) == (1, 1, 1)
    assert [stored().get(text) for text in NEW] == ["apple", "zebras", "apple", None]


@pytest.mark.parametrize("form", ["csv", "xlsx", "jsonl", "parquet"])
def test_unchanged_answers_are_neither_learned_nor_scored(form):
    run(f"predict model new.csv --out b.{form}")
    run(f"predict model b.{form} --out c.{form}")
    for file in (f"b.{form}", f"c.{form}", f"b.{form} --label-column label"):
        assert run(f"fit {file} --out model --add --json")["unchecked"] == len(NEW)
        assert stored() == dict(ROWS)
        for line in (f"fit {file} --out other", f"score model {file}"):
            with pytest.raises(InputError, match="classifier's own answers"):
                run(line)


def test_a_text_that_fits_no_class_needs_review_and_stays_a_guess(monkeypatch):
    found = [replace(each, unfamiliar=True) for each in load_classifier("model").explain(NEW)]
    monkeypatch.setattr(Classifier, "predict", lambda *_, **__: found)
    assert run("predict model new.csv --out b.csv --json")["reasons"] == {"unlike the examples": 4}
    assert columns("b.csv")["label"] == [each.label for each in found]
    assert run("fit b.csv --out model --add --json")["unchecked"] == 4


def test_answers_are_scored_once_the_right_ones_are_confirmed():
    run("predict model new.csv --out b.csv")
    correct("b.csv", {0: "zebra"})
    with pytest.raises(InputError, match="only its mistakes are corrected"):
        run("score model b.csv")
    assert run("score model b.csv --all-checked --json")["accuracy"] == 3 / 4
    correct("b.csv", {1: "Yes", 2: "no"}, "label_confirmed")
    found = run("score model b.csv --json")
    assert (found["texts"], found["accuracy"]) == (2, 1 / 2)
    correct("b.csv", {2: "maybe"}, "label_confirmed")
    with pytest.raises(InputError, match="line 4: 'label_confirmed' must be x, yes, no or empty"):
        run("score model b.csv")


def test_a_confirmed_answer_outlasts_another_run_and_replaces_a_label():
    table("b.csv", ["text", "label"], [NEW[0], "zebra"], [NEW[1], ""], [NEW[2], ""])
    run("predict model b.csv --out c.xlsx")
    correct("c.xlsx", {0: "x", 1: True}, "label_confirmed")
    run("predict model c.xlsx --out d.xlsx --threshold 1")
    assert columns("d.xlsx")["label_confirmed"] == ["x", "x", None]
    assert run("suggest model d.xlsx --out todo.csv --json")["rows"] == 1
    run("fit d.xlsx --out model --add")
    assert stored() == dict(ROWS) | {NEW[0]: "apple", NEW[1]: "mango"}


def test_answers_without_their_guesses_are_refused():
    Path("printed.csv").write_text(CliRunner().invoke(app, "predict model new.csv").stdout)
    Path("printed.json").write_text(json.dumps(run("predict model new.csv --json")))
    run("predict model new.csv --out b.csv")
    kept = {name: cells for name, cells in columns("b.csv").items() if name != "best_guess"}
    table("cut.csv", [*kept], *zip(*kept.values(), strict=True))
    run("predict model printed.csv --out c.csv")
    run("predict model cut.csv --out d.csv")
    for file in ("printed.csv", "printed.json", "cut.csv", "c.csv", "d.csv"):
        for line in (f"fit {file} --out model --add", f"score model {file}"):
            with pytest.raises(InputError, match="cannot be told from its guesses"):
                run(line)
    run("fit printed.csv --out model --add --label-column label")
    assert len(stored()) == len(ROWS) + len(NEW)


def test_answers_without_a_column_for_confirming_are_read():
    shutil.copy(FIXTURES / "answers-v1.csv", "b.csv")  # row 1 is corrected, and row 3 is declined
    run("fit b.csv --out model --add")
    assert stored() == dict(ROWS) | {NEW[1]: "apple"}
    run("predict model b.csv --out c.csv")
    assert [*columns("c.csv")] == [*columns("b.csv"), "label_confirmed"]
    run("fit b.csv --out model --add --all-checked")
    assert [stored().get(text) for text in NEW] == ["apple", "apple", "zebra", None]


def test_a_correction_beats_its_twin():
    table("new.csv", ["text"], [NEW[1]], [NEW[1].replace(" ", "  ")], [NEW[2]])
    run("predict model new.csv --out b.csv")
    correct("b.csv", {0: "apple"})
    correct("b.csv", {1: "x"}, "label_confirmed")
    run("fit b.csv --out model --add --only-corrected")
    assert stored() == dict(ROWS) | {NEW[1]: "apple"}
    run("fit b.csv --out model --add --all-checked")
    assert stored() == dict(ROWS) | {NEW[1]: "apple", NEW[2]: "zebra"}


def test_the_users_columns_stay_and_a_second_run_keeps_corrections():
    rows = [NEW[0], "zebra", 1], [NEW[1], "", 2], [NEW[2], "", 3], ["", "", 4]
    table("b.csv", ["text", "Label", "probability"], *rows)
    run("predict model b.csv --out c.xlsx")
    found = columns("c.xlsx")
    assert [*found][:5] == [
        "text",
        "Label",
        "probability",
        "predicted_label",
        "predicted_probability",
    ]
    assert found["Label"] == ["zebra", None, None, None]
    assert found["predicted_label"] == [*CLASSES, None]
    assert found["review_reason"] == ["differs from the label", None, None, "no text"]
    correct("c.xlsx", {1: "apple"}, "predicted_label")
    run("predict model c.xlsx --out d.xlsx")
    reasons = ["differs from the label", "corrected", None, "no text"]
    assert columns("d.xlsx") == columns("c.xlsx") | {"review_reason": reasons}
    run("fit d.xlsx --out model --add")
    assert [stored().get(text) for text in NEW[:3]] == ["zebra", "apple", None]


@pytest.mark.parametrize("declined", ["unsure", "zebra"])
def test_the_label_for_declined_texts_is_no_correction(declined):
    load_classifier("model").set_params(threshold=1, declined=declined).save("model")
    table("new.csv", ["text", "label"], [NEW[0], ""], [NEW[1], "mango"])
    run("predict model new.csv --out b.csv")
    assert columns("b.csv")["predicted_label"][0] is None
    run("predict model b.csv --out c.csv")
    assert columns("c.csv")["review_reason"] == ["under the threshold", None]
    assert run("fit c.csv --out model --add --json")["classes"] == CLASSES
    assert stored() == dict(ROWS) | {NEW[1]: "mango"}


@pytest.mark.parametrize("option", ["--threshold 1", "--false-alarms 0.05"])
def test_a_declined_rows_best_guess_can_be_confirmed(option):
    run(f"predict model new.csv --out b.csv {option}")
    guess = columns("b.csv")["best_guess"][3]
    correct("b.csv", {3: guess})
    run(f"predict model b.csv --out c.csv {option}")
    run("fit c.csv --out model --add")
    assert stored() == dict(ROWS) | {NEW[3]: guess}


@pytest.mark.parametrize(("column", "option"), [("Category", ""), ("Team", "--label-column team")])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_own_labels_count_under_any_name(column, option, form):
    table("b.csv", ["text", column], [NEW[0], "zebra"], [NEW[1], ""], [NEW[2], ""])
    assert run(f"suggest model b.csv --out todo.csv {option} --json")["rows"] == 2
    run(f"predict model b.csv --out c.{form} {option}")
    assert columns(f"c.{form}")["review_reason"] == ["differs from the label", None, None]
    correct(f"c.{form}", {1: "apple"})
    correct(f"c.{form}", {2: "x"}, "label_confirmed")
    assert run(f"score model c.{form} {option} --json")["texts"] == 3
    run(f"fit c.{form} --out model --add {option}")
    assert [stored()[text] for text in NEW[:3]] == ["zebra", "apple", "zebra"]


@pytest.mark.parametrize(
    "line",
    [
        "examples model --out",
        "score model --out",
        "score model --html",
        "predict model new.csv --out",
        "predict model new.csv --html",
        "suggest model new.csv --out",
    ],
)
def test_an_output_replaces_only_an_unedited_one(line):
    run(f"{line} c.csv")
    run(f"{line} c.csv")
    written = Path("c.csv").read_bytes()
    Path("c.csv").write_bytes(written + b"a note\n")
    for name in ("c.csv", "a.csv"):
        before = Path(name).read_bytes()
        with pytest.raises(InputError, match="overwrite"):
            run(f"{line} {name}")
        assert Path(name).read_bytes() == before
        run(f"{line} {name} --overwrite")
        assert Path(name).read_bytes() == written


def test_a_list_that_is_merely_out_of_date_is_written_again():
    run("examples model --out b.csv")
    run("remove model --class mango")
    assert run("examples model --out b.csv --json")["rows"] == 16


def test_rows_that_disagree_are_pointed_out(caplog):
    table("b.csv", ["text", "label"], [NEW[0], "apple"], [NEW[0].upper(), "mango"])
    run("fit b.csv --out model --add")
    assert "rows 2 and 3 give one text the labels 'apple' and 'mango'" in caplog.text


def test_empty_labels_and_unlabelled_files_are_one_pool():
    pool = tickets(CLASSES, 10, seed=1)[0]
    table("b.csv", ["text", "label"], *ROWS, *([text, ""] for text in pool[:20]))
    Path("c.txt").write_text("\n".join(pool[20:]))
    assert run("fit b.csv --unlabelled c.txt --out model --json")["pool"]["texts"] == 30
    expected = FewShotClassifier().fit(*zip(*ROWS, strict=True), unlabelled=pool)
    assert load_classifier("model").predict_proba(NEW) == pytest.approx(expected.predict_proba(NEW))
    assert run("suggest model --out todo.csv -n 3 --json")["rows"] == 3
    assert {*columns("todo.csv")["text"]} < {*pool}
    assert len(run("examples model --unlabelled --json")) == len(ROWS) + 30
    assert run("remove model --unlabelled --json")["pool"] is None


def test_classes_from_names_and_descriptions():
    table("classes.csv", ["label", "description"], ["007", "mango mangoy"], ["zebra", ""])
    report = run("fit new.csv --classes classes.csv --class A=applex --out named --json")
    assert (report["described"], report["examples"]) == (["007", "A", "zebra"], 0)
    assert [row["label"] for row in run("predict named new.csv --json")][:3] == [
        "A",
        "007",
        "zebra",
    ]
    assert "New class: 'lorem'." in run("fit --class lorem --out model --add")
    assert run("predict model new.csv --json")[3]["label"] == "lorem"


@pytest.mark.parametrize("column", ["label", "Category"])
def test_suggested_rows_are_filled_in_and_added(column):
    rows = ([f"00{i}", text, ""] for i, text in enumerate(NEW))
    table("b.csv", ["id", "text", column], ["9", *ROWS[0]], *rows)
    chosen = run("suggest model b.csv --count 2 --out todo.xlsx --json")
    places = load_classifier("model").suggest(NEW, 2).tolist()
    assert (chosen["column"], chosen["row_numbers"]) == (column, [place + 3 for place in places])
    book = openpyxl.load_workbook("todo.xlsx")
    header, first, _ = book.active.values
    assert header == ("id", "text", column, "first_guess", "second_guess")
    assert first[:3] == (f"00{places[0]}", NEW[places[0]], None)
    book.active["C2"] = "mango"
    book.save("todo.xlsx")
    run("fit todo.xlsx --out model --add")
    assert stored() == dict(ROWS) | {NEW[places[0]]: "mango"}
    assert run("suggest model b.csv --out more.xlsx --json")["rows"] == 3


def test_several_labels_from_fit_to_score():
    rows = [(text, [label]) for text, label in ROWS] + [("lorem ipsum", [])]
    rows += [
        (f"{a[0]} {b[0]}", ["apple", "mango"]) for a, b in zip(ROWS[:8], ROWS[8:], strict=False)
    ]
    Path("b.json").write_text(json.dumps([{"text": text, "labels": own} for text, own in rows]))
    table("c.csv", ["text", *CLASSES], *([t, *(int(e in own) for e in CLASSES)] for t, own in rows))
    run("fit b.json --out lists")
    run("fit c.csv --out marks --multi-label")
    run("examples lists --out d.csv")
    run("fit d.csv --out cells --separator ;")
    assert stored("lists") == stored("marks") == stored("cells") == dict(rows)

    table("new.csv", ["text"], ["apple applex mango mangox"], [NEW[2]])
    assert {*run("predict lists new.csv --json")[0]["labels"]} == {"apple", "mango"}
    assert f"\n{NEW[2]},zebra,0." in run("predict lists new.csv")
    assert "[apple; mango]" in run("predict lists new.csv --explain --html why.html")
    run("predict lists new.csv --out e.xlsx")
    correct("e.xlsx", {1: "zebra, apple"})
    assert run("fit e.xlsx --out lists --add --json")["corrections"] == 1
    assert stored("lists")[NEW[2]] == ["apple", "zebra"]
    assert run("score marks c.csv --json") == run("score marks b.json --json")
    assert "Micro-F1" in run("score marks --html page.html --out doubtful.csv")
    assert run("suggest marks new.csv --out todo.jsonl --json")["rows"] == 2


def test_columns_of_marks_count_beside_the_answers():
    def marks(rows):
        return ([text, *("x" * (each == own) for each in CLASSES)] for text, own in rows)

    table("b.csv", ["text", *CLASSES], *marks(ROWS))
    run("fit b.csv --out model --multi-label")
    table("c.csv", ["text", *CLASSES], *marks([(NEW[0], "zebra"), (NEW[1], ""), (NEW[2], "")]))
    assert run("suggest model c.csv --out todo.xlsx --json")["rows"] == 2
    assert openpyxl.load_workbook("todo.xlsx")["fastfs classes"]["A4"].value == "(none)"
    run("predict model c.csv --out d.csv")
    assert columns("d.csv")["review_reason"][0] == "differs from the label"
    correct("d.csv", {1: "(none)"})
    run("fit d.csv --out model --add")
    assert [stored().get(text) for text in NEW[:3]] == [["zebra"], [], None]


def test_a_mislabelled_example_is_found_and_mended():
    table("b.csv", ["text", "label"], ROWS[0], [NEW[0], "zebra"], [NEW[1], "mango"], [NEW[2], ""])
    found = run("score model b.csv --json")
    assert [(each["row"], each["guess"]) for each in found["suspects"]] == [(3, "apple")]
    table("b.csv", ["text", "label"], [ROWS[0][0], "zebra"], *ROWS[1:])
    run("fit b.csv --out model")
    assert "Probably mislabelled: 1." in run("score model --out doubtful.xlsx --html page.html")
    assert ROWS[0][0] in Path("page.html").read_text("utf-8")
    correct("doubtful.xlsx", {0: "apple"})
    assert "label was replaced: 1." in run("fit doubtful.xlsx --out model --add")
    assert run("score model --out doubtful.xlsx --overwrite --json")["accuracy"] == 1


def test_examples_never_flatter_a_score():
    table("b.csv", ["text", "label"], *ROWS, [NEW[0], "zebra"])
    found = run("score model b.csv --json")
    assert (found["texts"], found["accuracy"]) == (1, 0)
    assert run("score model a.csv --json") == run("score model --json")
    table("b.csv", ["text", "label"], *ROWS[:3])
    with pytest.raises(InputError, match="is one of the classifier's examples"):
        run("score model b.csv")


def test_examples_are_listed_and_removed():
    table("b.csv", ["text", "label"], [NEW[0], "@home"])
    run("fit b.csv --out model --add")
    assert run("examples model --class @home") == f"text,label\n'{NEW[0]},'@home\n"
    run("examples model --class @home --out c.csv")
    assert run("fit c.csv --out model --add --json")["new_classes"] == []
    report = run(f"remove model c.csv --class mango --text '{ROWS[0][0].upper()}' --json")
    assert (report["removed"], report["classes"]) == (10, ["apple", "zebra"])
    assert not Path("model/previous").exists()


def test_a_cell_of_several_labels_is_a_class_only_if_declared():
    table("b.csv", ["text", "label"], [NEW[0], "apple; mango"])
    for line in ("fit b.csv --out model --add", "score model b.csv"):
        with pytest.raises(InputError, match="'apple; mango' joins several classes"):
            run(line)
    run("fit b.csv --out model --add --class 'apple; mango'")
    assert stored()[NEW[0]] == "apple; mango"


def test_a_class_that_loses_its_last_example_is_named():
    table("b.csv", ["text", "label"], [NEW[0], "pear"])
    run("fit b.csv --out model --add")
    table("b.csv", ["text", "label"], [NEW[0], "apple"])
    assert "and are gone: 'pear'" in run("fit b.csv --out model --add")


def test_fit_says_that_its_folder_holds_the_texts():
    assert "holds your training texts. `fastfs export`" in run("fit a.csv --out model")


def test_the_examples_in_the_help_work():
    table("demo", ["text", "label"], *ROWS, *([text, "track_order"] for text in NEW))
    for command in ("fit", "predict", "suggest", "score", "examples", "remove"):
        lines = [line.strip() for line in run(f"{command} --help").splitlines()]
        examples = [line for line in lines if line.startswith(f"fastfs {command}")]
        assert examples
        for line in examples:
            run(shlex.split(line)[1:])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit --out model", "give a file of labelled texts"),
        ("fit empty.csv --out model", "has no labels"),
        ("fit a.csv --out model --add --multi-label", "gives each text one label"),
        ("fit lists.json --out model --add", "the text has 2 labels"),
        ("fit lists.json --out model --false-alarms 0.1", "`false_alarms=` is for"),
        ("predict model new.csv --out new.csv", "would replace the input"),
        ("predict model new.csv --out new.csv --overwrite", "would replace the input"),
        ("suggest model new.csv --out ./new.csv", "would replace the input"),
        ("score model a.csv --html a.csv", "would replace the input"),
        ("predict model new.csv --out b.xls", "must end in"),
        ("predict model new.csv --out model/config.json", "would replace"),
        ("fit --class a --out model", "two classes or more"),
        ("fit --class a --class 1 --out model", "describe it in words"),
        ("suggest model a.csv --out b.csv", "has a label already"),
        ("suggest model --out b.csv", "has no unlabelled texts"),
        ("score model empty.csv", "no labelled texts"),
        ("remove model", "say what to remove"),
        ("remove model new.csv", "holds no text"),
        ("remove model --class aple", "the nearest are 'apple'"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(line, message):
    table("empty.csv", ["text", "label"], ["a", ""])
    Path("lists.json").write_text('[{"text": "a", "label": ["x", "y"]}]')
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    with pytest.raises(InputError, match=message):
        run(line)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.parametrize("option", ["", "--multi-label"])
def test_a_label_in_another_letter_case_is_the_same_class(option):
    run(f"fit a.csv --out model --class APPLE=applex {option}")
    table("b.csv", ["text", "Category"], [NEW[0], "Apple"], [NEW[1], "MANGO"], [NEW[2], "Apple"])
    found = run("score model b.csv --json")
    assert (found["unknown_labels"], found["accuracy"]) == ([], 2 / 3)
    run("predict model b.csv --out c.csv")
    assert columns("c.csv")["review_reason"] == [None, None, "differs from the label"]
    report = run("fit b.csv --out model --add --class Zebra --json")
    assert (report["classes"], report["class_sizes"]) == (["APPLE", *CLASSES[1:]], [10, 9, 8])


def test_the_exact_spelling_of_a_class_comes_first():
    assert named_classes(["Ab", "ab", "C"], ["Ab", "ab", "c"]) == ["Ab", "ab", "c"]


def test_the_round_trip_from_python():
    folder = ClassifierFolder("other")
    assert folder.fit("a.csv").report.classes == CLASSES
    predictions, summary = folder.predict("new.csv", out="b.xlsx")
    assert [each.label for each in predictions[:3]] == CLASSES and summary["rows"] == 4
    with pytest.raises(InputError, match="would replace the input"):
        folder.suggest("b.xlsx", out="b.xlsx", overwrite=True)
    correct("b.xlsx", {0: "zebra"})
    rows = folder.fit("b.xlsx", add=True).rows
    assert (rows.corrections, rows.unchecked) == (1, 3)
    assert dict(folder.examples()) == dict(ROWS) | {NEW[0]: "zebra"}
    found, _ = folder.score("b.xlsx", LabelReader(all_checked=True))
    assert found.as_dict()["texts"] == 3
    assert folder.remove(texts=[NEW[0]]).removed == 1


@pytest.mark.parametrize("row", [(NEW[0], "pear"), (ROWS[0][0], "zebra")])
def test_fitting_again_and_again_loses_no_example(row):
    table("b.csv", ["text", "label"], row)
    run("fit b.csv --out model --add")
    for _ in range(2):  # the second time, it is the same classifier
        run("fit a.csv --out model")
    with pytest.raises(InputError, match=r"alone has some examples \(1, .*`overwrite=True`"):
        run("fit a.csv --out model --threshold 0.3")
    assert row in stored("model/previous").items()
    run("fit a.csv --out model --threshold 0.3 --overwrite")
    run("fit a.csv --out model --threshold 0.4")
    assert stored("model/previous") == dict(ROWS)
