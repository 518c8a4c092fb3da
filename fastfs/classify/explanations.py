"""Explained predictions, for a terminal and as a page."""

import re
from collections.abc import Iterable

from fastfs.classify.model import Prediction

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
_LINE_CHARS = 200
_PAGE_CHARS = 2000


def as_text(prediction: Prediction) -> str:
    lines = [one_line(prediction.text) or "(empty)", f"  {one_line(_verdict(prediction))}"]
    if prediction.words:
        words = (f"{one_line(word)} {weight:.0%}" for word, weight in prediction.words)
        lines.append(f"  words: {', '.join(words)}")
    lines += [
        f"  {each.similarity:.2f}  [{one_line(str(each.label))}] {one_line(each.text)}"
        for each in prediction.neighbours
    ]
    return "\n".join(lines)


def as_html(predictions: Iterable[Prediction]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastfs.classify", "."),
        autoescape=True,
        finalize=lambda value: one_line(str(value), _PAGE_CHARS),
    )
    page = environment.get_template("explanations.html")
    return page.render(predictions=predictions, verdict=_verdict)


def _verdict(prediction: Prediction) -> str:
    if prediction.declined:
        return f"no answer (the likeliest class has {prediction.probability:.1%})"
    return f"{prediction.label} ({prediction.probability:.1%})"


def one_line(text: str, most: int = _LINE_CHARS) -> str:
    """With nothing that a terminal would obey."""
    return _CONTROL.sub(" ", text[:most]) + ("..." if len(text) > most else "")
