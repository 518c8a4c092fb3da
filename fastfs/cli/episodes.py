"""The options for episodes' sizes and heads' settings, which train, eval and compare share."""

import re
from contextlib import suppress
from typing import Annotated, Any

import typer

from fastfs.errors import InputError

Queries = Annotated[
    int | None,
    typer.Option(min=1, max=10**9, metavar="N", help="Queries in all, in place of --query."),
]
Dirichlet = Annotated[
    float | None,
    typer.Option(metavar="ALPHA", help="Share the queries unevenly, by Dirichlet proportions."),
]
Unseen = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Classes with queries but no support; adds an AUROC."),
]
GroupsName = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="An episode keeps to one value of this column, or file."),
]
EpisodeList = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Test on these episodes, exported or published, in JSON."),
]
Resamples = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=10**6,
        metavar="N",
        help="Widen the interval to cover new rows, by N more tests on halves of them. 20 will do.",
    ),
]
Details = Annotated[
    bool,
    typer.Option("--details", help="Also give each class's accuracy and the hardest episodes."),
]
Lam = Annotated[
    str | None, typer.Option(metavar="X,...", help="Short for --head lam=X. Ridge's is then fixed.")
]
HeadSettings = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=X,...",
        help="A head's setting, as in steps=20 or tim.steps=20; repeat it for more. Of several "
        "values, the best on the validation classes is taken.",
    ),
]

_WORDS = {"true": True, "false": False, "none": None}


def size(flag: str, given: Any, least: int) -> int | tuple[int, int]:
    """A number, or a range such as 1-5."""
    found = re.fullmatch(r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?", str(given))
    if found is None:
        raise InputError(f"{flag} takes whole numbers, or ranges such as 2-5; got {given!r}")
    low, high = int(found[1]), int(found[2] or found[1])
    if not least <= low <= high:
        raise InputError(f"{flag} must be {least} or more, and a range must rise; got {given!r}")
    return low if low == high else (low, high)


def head_settings(head: list[str] | None, lam: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for setting in [*([] if lam is None else [f"lam={lam}"]), *(head or [])]:
        name, _, values = (part.strip() for part in setting.partition("="))
        if not (name and values):
            raise InputError(
                f"--head takes a setting such as steps=20, not {setting!r}; --model names the head"
            )
        if name in found:
            raise InputError(f"{name} is set twice; to choose among values, part them by commas")
        found[name] = [_value(each.strip()) for each in values.split(",")]
    return found


def _value(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _WORDS.get(text.lower(), text)
