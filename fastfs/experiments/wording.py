"""Episodes and heads' settings in words, from the values that results record."""

from collections.abc import Mapping, Sequence
from typing import Any

UNTRAINED = "Its weights are untrained: it took no steps, or none of them validated better."


def span(size: int | Sequence[int]) -> int | str:
    """A number, or a range as the command line takes it."""
    return size if isinstance(size, int) else "{}-{}".format(*size)


def describe_sizes(way: int | Sequence[int], shot: int | Sequence[int]) -> str:
    return f"{span(way)}-way {span(shot)}-shot"


def describe_uneven(uneven: Mapping[str, Any]) -> str:
    """What an episode of a VariableSampler has."""
    text = f"{uneven['queries']} queries"
    if uneven["dirichlet"] is not None:
        text += f" in Dirichlet({uneven['dirichlet']:g}) proportions"
    if unseen := uneven["unseen"]:
        text += f", some of {unseen} unseen class{'es' if unseen > 1 else ''}"
    return text + (", and rows of one group" if uneven["groups"] else "")


def describe_head(given: Mapping[str, Any], tested: Sequence[Mapping[str, Any]]) -> str:
    """The `given` settings, each with the values that it had in the `tested` runs."""
    parts = []
    for name, value in given.items():
        swept = isinstance(value, list)
        values = dict.fromkeys(str(run[name]) for run in tested) if swept else [str(value)]
        parts.append(f"{name}={' or '.join(values)}{' (swept)' if swept else ''}")
    return ", ".join(parts)
