"""Explained predictions, for a terminal and as a page."""

import re
from collections.abc import Iterable
from typing import Any

from fastfs.classify.records import MultiLabelPrediction, Prediction
from fastfs.text.label_cells import join_labels

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
_LINE_CHARS = 200
_PAGE_CHARS = 2000


def as_text(prediction: Prediction | MultiLabelPrediction) -> str:
    lines = [one_line(prediction.text) or "(empty)", f"  {one_line(_verdict(prediction))}"]
    if prediction.words:
        words = (f"{one_line(word)} {weight:.0%}" for word, weight in prediction.words)
        lines.append(f"  words: {', '.join(words)}")
    lines += [
        f"  {each.similarity:.2f}  [{one_line(label_text(each.label))}] {one_line(each.text)}"
        for each in prediction.neighbours
    ]
    return "\n".join(lines)


def as_html(predictions: Iterable[Prediction | MultiLabelPrediction]) -> str:
    values = {"predictions": predictions, "verdict": _verdict, "label_text": label_text}
    return render_page("explanations.html", title="Predictions", **values)


def render_page(template: str, **values: Any) -> str:
    """One of this package's pages, in which every value stays text."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastfs.classify", "."),
        autoescape=True,
        finalize=lambda value: one_line(str(value), _PAGE_CHARS),
    )
    return environment.get_template(template).render(values)


def label_text(label: Any) -> str:
    """A label, a list of them, or None."""
    if label is None or isinstance(label, list):
        return join_labels(label or [])
    return str(label)


def _verdict(prediction: Prediction | MultiLabelPrediction) -> str:
    if isinstance(prediction, MultiLabelPrediction):
        pairs = zip(prediction.labels, prediction.probabilities, strict=True)
        return ", ".join(f"{label} ({probability:.1%})" for label, probability in pairs) or (
            f"no label (the likeliest, {prediction.runner_up}, has "
            f"{prediction.runner_up_probability:.1%})"
        )
    if prediction.declined:
        why = "it fits no class; " if prediction.reason == "unfamiliar" else ""
        best = f"the likeliest class has {prediction.probability:.1%}: {prediction.best_guess}"
        return f"no answer ({why}{best})"
    return f"{prediction.label} ({prediction.probability:.1%})"


def one_line(text: str, most: int = _LINE_CHARS) -> str:
    """With nothing that a terminal would obey."""
    return _CONTROL.sub(" ", text[:most]) + ("..." if len(text) > most else "")
