"""A saved classifier, with one method for each command that works on it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from fastfs import storage
from fastfs.arguments import as_list, checks_types
from fastfs.classify import explanations, saving
from fastfs.classify.encoding import Bars, no_bars
from fastfs.classify.examples import Label, as_texts, plain_text
from fastfs.classify.model import Classifier
from fastfs.classify.records import FitReport
from fastfs.classify.saving.format import read
from fastfs.classify.scores import Assessment
from fastfs.errors import InputError
from fastfs.labelling import answers, corrections
from fastfs.labelling.corrections import LabelledRows
from fastfs.labelling.labelled import Labelled, LabelReader
from fastfs.locks import locked
from fastfs.overwriting import check_outputs
from fastfs.storage import PathLike
from fastfs.text.documents import read_texts
from fastfs.text.label_cells import NO_LABELS
from fastfs.text.streams import format_suffix
from fastfs.text.tables.columns import Columns, Row, listed, log
from fastfs.text.tables.sheet import Sheet
from fastfs.text.tables.writing import check_table_path

_USUAL = LabelReader()


class FileFit(NamedTuple):
    """What `ClassifierFolder.fit` did."""

    report: FitReport
    rows: LabelledRows
    previous: str | None  # the folder that keeps the classifier which this one replaced
    lost_classes: list[Label]  # whose last example got another label


@dataclass(frozen=True)
class ClassifierFolder:
    """The folder at `path`, which holds a saved classifier or is to hold one.

    Each method does what the command of its name does, and has that command's options as keywords.
    `encoder` is the sentence model of a new classifier, or says where a saved one's has moved, as
    `vectors` does for word vectors. `progress(description, total)` gives a context manager, whose
    value is called with the count of texts that are done.
    """

    path: PathLike
    encoder: Any = None
    vectors: PathLike | None = None
    device: torch.device | str = "cpu"
    progress: Bars = field(default_factory=lambda: no_bars)

    @checks_types
    def fit(
        self,
        file: PathLike | None = None,
        reader: LabelReader = _USUAL,
        *,
        add: bool = False,
        classes: Mapping[str, str] | None = None,
        unlabelled: Sequence[PathLike] = (),
        overwrite: bool = False,
        **settings: Any,
    ) -> FileFit:
        """Fit and save a classifier or, with `add`, give the saved one new labels and corrections.

        `classes` maps names to descriptions, which may be empty. `unlabelled` are further files.
        `settings` are keywords of `FewShotClassifier`. The result has the `report` of the fit, the
        file's `rows` with counts such as `corrections` and `unchecked`, and any `previous` folder.
        """
        described, previous = dict(classes or {}), Path(self.path, saving.PREVIOUS)
        if file is None and not (add or described):
            raise InputError("give a file of labelled texts, or name the classes with `classes=`")
        if add and {"precision", "long"} & settings.keys():
            raise InputError("`add=True` keeps the classifier's `precision=` and `long=`")
        storage.check_writable(self.path, saving.KIND)
        if not add and storage.model_files(self.path):
            storage.check_writable(previous, saving.KIND)
        check_outputs({"`out=`": self.path}, _paths([self.encoder]))
        more = [text for path in as_list("unlabelled", unlabelled) for text in _texts(path, reader)]

        # Held from loading to saving, or one of two overlapping runs would lose its examples.
        with locked(self.path):
            earlier = self._load() if add else None
            known = earlier.classes if earlier else []
            found, rows = _rows_to_learn(file, reader, described, earlier)
            pool = [*rows.unlabelled, *more]
            settings["names"] = corrections.descriptions(found.names | described, known)
            settings |= {"unlabelled": pool or None, "bars": self.progress}
            if earlier:
                model = earlier.add(rows.texts, rows.labels, replace=True, **settings)
            else:
                settings |= {"multi_label": found.multi_label, **self._sources()}
                model = Classifier.fit(rows.texts, rows.labels, **settings)
            before = _config(self.path)
            if before and _config(previous) and not (add or overwrite):
                _check_nothing_is_lost(self.path, model)
            saving.save(self.path, model, keep_previous=not add)
            kept = str(previous) if not add and before not in (None, _config(self.path)) else None
        return FileFit(model.report(), rows, kept, [e for e in known if e not in model.classes])

    @checks_types
    def predict(
        self,
        file: PathLike,
        reader: LabelReader = _USUAL,
        *,
        out: PathLike | None = None,
        html: PathLike | None = None,
        review_below: float = 0.7,
        neighbours: int | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> tuple[list[Any], dict[str, Any] | None]:
        """Label a file's texts, and write it again to `out` with answers that can be corrected.

        Gives a record for each text, as `FewShotClassifier.explain` does, and a summary of `out` or
        None. `settings`, such as `threshold`, hold for this call alone.
        """
        model = self._load(file, out, html, overwrite).with_settings(**settings)
        if out:
            sheet, texts = reader.read_sheet(file)
            column = reader.label_column
            if column and not Columns(label=column).candidates(sheet.own_header, "label"):
                log.warning(f"{file} has no column {column!r} to compare with")
        else:
            texts = list(read_texts(file, reader.text_column, reader.encoding))
        with self.progress("predicting", len(texts)) as update:
            predictions = model.predict(texts, neighbours=neighbours, progress=update)
        if html:
            with storage.atomic_write(html) as page:
                page.write(explanations.as_html(predictions))
        if not out:
            return predictions, None
        entries = _knowing(reader, model).entries(sheet)
        found = answers.review(predictions, entries, model.examples.classes, review_below)
        answers.write_sheet(out, sheet := answers.with_answers(sheet, found, _choices(model)))
        reasons = Counter(each.review_reason for each in found if each.needs_review)
        columns = dict(zip(answers.Answer._fields, sheet.added, strict=True))
        summary = {"out": str(out), "rows": len(found), "needs_review": reasons.total()}
        return predictions, summary | {"reasons": reasons, "columns": columns}

    @checks_types
    def suggest(
        self,
        file: PathLike | None = None,
        reader: LabelReader = _USUAL,
        *,
        out: PathLike,
        count: int = 50,
        seed: int = 0,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Write the rows that are most worth labelling next, of `file` or of the stored texts.

        Gives the count of `rows`, the `column` to fill in, and their `row_numbers` in `file`.
        """
        model = self._load(file, out, overwrite=overwrite)
        if file is not None:
            sheet, texts = reader.read_sheet(file)
        elif texts := model.pool.unlabelled(model.examples.texts):
            sheet = Sheet([Row("row", 0, (text,), ("text",), {"text": 0}) for text in texts])
        else:
            raise InputError(f"{self.path} has no unlabelled texts; give a file to choose from")
        rows = zip(texts, _knowing(reader, model).entries(sheet), strict=True)
        # An empty text is never chosen, so it stands for a row that a person has labelled.
        texts = [text if row.labels is None or row.origin == "guess" else "" for text, row in rows]
        with self.progress("encoding", len(texts)) as update:
            chosen = model.suggest(texts, count, seed=seed, progress=update) if any(texts) else []
        if not chosen:
            raise InputError(
                f"every text in {file or 'the classifier'} has a label already, is one of the "
                "examples, or has no word that the encoder knows"
            )
        found, taken = model.predict([texts[place] for place in chosen]), sheet.take(chosen)
        todo = answers.to_be_labelled(taken, found, _choices(model), reader.label_column)
        answers.write_sheet(out, todo)
        [column], numbers = todo.choices, [row.number for row in taken.rows] if file else None
        return {"out": str(out), "rows": len(chosen), "column": column, "row_numbers": numbers}

    @checks_types
    def score(
        self,
        file: PathLike | None = None,
        reader: LabelReader = _USUAL,
        *,
        out: PathLike | None = None,
        html: PathLike | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> tuple[Assessment, list[int] | None]:
        """Assess the classifier on a labelled file or, without one, by leave-one-out.

        Gives the `Assessment`, and the row in `file` of each of its `suspects`, the texts that are
        probably mislabelled, or None after leave-one-out. Those texts are written to `out`.
        """
        model = self._load(file, out, html, overwrite).with_settings(**settings)
        if file is None:
            found = model.assess()
        else:
            table = (reader := _knowing(reader, model)).read(file)
            rows = LabelledRows.of(table, model.multi_label, model.classes, (), reader.all_checked)
            rows.check_fair_to_score(table.name)
            with self.progress("predicting", len(rows.texts)) as update:
                found = model.assess(rows.texts, rows.labels, progress=update, source=table.name)
        suspects, names = found.suspects, ["text", "label", "first_guess", "odds"]
        numbers = None if found.leave_one_out else [rows.numbers[each.index] for each in suspects]
        if html:
            with storage.atomic_write(html) as page:
                page.write(found.as_html())
        if out:
            cells = [(each.text, each.label, each.guess, round(each.odds)) for each in suspects]
            sheet = answers.labelled_sheet(names, cells, _choices(model))
            more = {} if numbers is None else {"row": numbers}
            answers.write_sheet(out, replace(sheet, added={**sheet.added, **more}))
        return found, numbers

    @checks_types
    def examples(
        self,
        *,
        out: PathLike | None = None,
        classes: Sequence[Label] = (),
        unlabelled: bool = False,
        overwrite: bool = False,
    ) -> list[tuple[str, Any]]:
        """List the stored texts with their labels, of all classes or only of `classes`."""
        model = self._load(None, out, overwrite=overwrite)
        rows = model.examples.listed()
        if wanted := {*corrections.named_classes(classes, model.examples.classes)}:
            rows = [row for row in rows if wanted & set(row[1] if model.multi_label else [row[1]])]
        if unlabelled:
            rows += [(text, None) for text in sorted(model.pool.unlabelled(model.examples.texts))]
        if described := model.examples.described:
            log.warning(f"classes that have a description and no example: {listed(described)}")
        if out:
            sheet = answers.labelled_sheet(["text", "label"], rows, _choices(model))
            answers.write_sheet(out, sheet)
        return rows

    @checks_types
    def remove(
        self,
        file: PathLike | None = None,
        reader: LabelReader = _USUAL,
        *,
        texts: Sequence[str] = (),
        classes: Sequence[Label] = (),
        unlabelled: bool = False,
    ) -> FitReport:
        """Remove texts and classes for good, also from the previous classifier, and fit again."""
        saving.check_kind(self.path)
        gone = as_texts(texts) + (reader.read_texts(file) if file else [])
        with locked(self.path):
            model = self._load()
            labels = corrections.named_classes(classes, model.classes)
            return saving.remove(self.path, model, gone, labels, unlabelled, self.progress).report()

    @checks_types
    def export(self, out: PathLike) -> list[Label]:
        """Write a folder to hand on, with the encoder and without the texts. Gives the classes."""
        saving.check_export(out)
        saving.export(out, model := self._load())
        return model.examples.classes

    def _sources(self) -> dict[str, Any]:
        given = {"encoder": self.encoder, "vectors": self.vectors, "device": self.device}
        return {name: value for name, value in given.items() if value is not None}

    def _load(
        self,
        file: PathLike | None = None,
        out: PathLike | None = None,
        html: PathLike | None = None,
        overwrite: bool = False,
    ) -> Classifier:
        """Open the classifier. Refuse an output that would replace it, its encoder or `file`."""
        if out:
            check_table_path(out)
        model = saving.load(self.path, **self._sources())
        sources = model.encoder.name, *model.encoder.as_options().values()
        inputs = _paths([file, self.path, *sources])
        check_outputs({"`out=`": out, "`html=`": html}, inputs, overwrite=overwrite)
        return model


def _rows_to_learn(
    file: PathLike | None,
    reader: LabelReader,
    described: dict[str, str],
    earlier: Classifier | None,
) -> tuple[Labelled, LabelledRows]:
    """Read a file for `fit`, and refuse one that leaves a new classifier nothing to go by."""
    known, stored = (earlier.classes, earlier.examples.listed()) if earlier else ([], [])
    if earlier and reader.multi_label and not earlier.multi_label:
        raise InputError("this classifier gives each text one label; fit anew, without `add=True`")
    reader = replace(_knowing(reader, earlier) if earlier else reader, classes=[*known, *described])
    found = Labelled("", [], reader.multi_label, {})
    if file is not None:
        found = reader.read(file, needs_labels=not described)
    multi_label = (earlier or found).multi_label
    rows = LabelledRows.of(found, multi_label, known, stored, reader.all_checked)
    if rows.texts or earlier:
        return found, rows
    if not described and rows.unchecked:
        advice = corrections.HOW_TO_CONFIRM
        raise InputError(f"{found.name} has only a classifier's own answers. {advice}")
    if not described:
        raise InputError(f"{found.name} has no labels; fill some in, or give `classes=`")
    for name, words in described.items():
        if not any(map(str.isalpha, words or name)):
            raise InputError(f"the class {name!r} has no examples, so describe it in words")
    if len(described) < 2 and not multi_label:
        raise InputError("name two classes or more")
    return found, rows


def _check_nothing_is_lost(folder: PathLike, model: Classifier) -> None:
    """Refuse to save `model` if that replaces the only classifier that has some example."""
    previous = Path(folder, saving.PREVIOUS)
    oldest, *kept = (
        {(plain_text(text), str(label)) for text, label in examples.listed()}
        for examples in (read(previous).examples, read(folder).examples, model.examples)
    )
    if not (lost := oldest.difference(*kept)):
        return
    with TemporaryDirectory() as trial:
        saving.save(trial, model)
        if _config(Path(trial)) != _config(folder):  # the same classifier again replaces nothing
            raise InputError(
                f"this would replace {previous}, which alone has some examples ({len(lost):,}, "
                f"such as {min(lost)[0][:40]!r}); move it elsewhere, or give `overwrite=True`"
            )


def _knowing(reader: LabelReader, model: Classifier) -> LabelReader:
    """Tell a reader the classifier's kind, its classes, and its label for a declined text."""
    multi_label, declined = reader.multi_label or model.multi_label, model.settings.declined
    return replace(reader, multi_label=multi_label, classes=model.classes, declined=declined)


def _choices(model: Classifier) -> list[str]:
    """List what a workbook's drop-down list offers."""
    return [*map(str, model.examples.classes), *([NO_LABELS] if model.multi_label else [])]


def _texts(path: PathLike, reader: LabelReader) -> list[str]:
    """Read unlabelled texts. The labelled file's text column holds only for other tables."""
    is_plain = format_suffix(path) in (".txt", "")
    return (replace(reader, text_column=None) if is_plain else reader).read_texts(path)


def _paths(values: Sequence[Any]) -> list[PathLike]:
    return [each for each in values if isinstance(each, str | os.PathLike)]


def _config(folder: PathLike) -> bytes | None:
    """Read a saved model's config, or return None if the folder has none."""
    files = storage.model_files(folder)
    return files[0].read_bytes() if len(files) == 2 else None
