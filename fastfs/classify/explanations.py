"""Explained predictions, for a terminal and as a page."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastfs.classify.records import MultiLabelPrediction, Prediction
from fastfs.rendering import one_line, render_page
from fastfs.text.label_cells import join_labels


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
    return render_page(Path(__file__).with_name("explanations.html"), title="Predictions", **values)


def label_text(label: Any) -> str:
    """A label, a list of them, or None, as text."""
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
