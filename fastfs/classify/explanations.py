"""Explained predictions, for a terminal and as a page."""

import re
from collections.abc import Iterable
from html import escape

from fastfs.classify.model import Prediction

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")
_LINE_CHARS = 200
_PAGE_CHARS = 2000
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Predictions</title>
<style>
:root { color-scheme: light dark }
body { font: 16px/1.6 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
section { border-top: 1px solid #8886; padding: .8rem 0; overflow-wrap: anywhere }
h2 { font-size: 1.05rem; margin: 0 }
p { margin: .3rem 0 }
span { background: rgb(255 160 0 / calc(.7 * var(--weight))); border-radius: .2em; padding: .1em }
table { border-spacing: 0; font-size: .9rem }
th { text-align: left; font-weight: normal; opacity: .7; white-space: nowrap }
th, td { padding-right: 1rem; vertical-align: top }
</style>
<h1>Predictions</h1>
"""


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
    return _PAGE + "".join(map(_section, predictions)) + "</html>\n"


def _verdict(prediction: Prediction) -> str:
    if prediction.label is None:
        return f"no answer (the likeliest class has {prediction.probability:.1%})"
    return f"{prediction.label} ({prediction.probability:.1%})"


def one_line(text: str, most: int = _LINE_CHARS) -> str:
    """With nothing that a terminal would obey."""
    return _CONTROL.sub(" ", text[:most]) + ("..." if len(text) > most else "")


def _shown(text: str) -> str:
    return escape(one_line(text, _PAGE_CHARS))


def _section(prediction: Prediction) -> str:
    parts = [
        f"<h2>{_shown(_verdict(prediction))}</h2>",
        f'<p dir="auto">{_shown(prediction.text)}</p>',
    ]
    if prediction.words:
        top = max(weight for _, weight in prediction.words) or 1.0
        spans = (
            f'<span title="{weight:.1%}" style="--weight: {weight / top:.2f}">{_shown(word)}</span>'
            for word, weight in prediction.words
        )
        parts.append(f'<p dir="auto">{" ".join(spans)}</p>')
    if prediction.neighbours:
        rows = "".join(
            f"<tr><td>{each.similarity:.2f}<td>{_shown(str(each.label))}"
            f'<td dir="auto">{_shown(each.text)}'
            for each in prediction.neighbours
        )
        parts.append(f"<table><tr><th>Similarity<th>Label<th>Nearest examples{rows}</table>")
    return f"<section>{''.join(parts)}</section>\n"
