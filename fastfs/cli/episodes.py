"""The groups of options that train, eval and compare share. Their names are a plan's keys."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from fastfs.cli.groups import EncoderOptions, LabelledFile
from fastfs.errors import InputError

Data = Annotated[
    str, typer.Argument(help="A file of texts and labels, or the name banking77 or demo.")
]
Features = Annotated[
    str | None, typer.Option(help="A .npy or .safetensors file with a row for each document.")
]
Details = Annotated[
    bool,
    typer.Option("--details", help="Also give each class's accuracy and the hardest episodes."),
]

_WORDS = {"true": True, "false": False, "none": None}


def _count(text: str, least: int = 1, most: int | None = None) -> Any:
    return typer.Option(min=least, max=most, metavar="N", help=text)


def _sizes(what: str) -> Any:
    forms = "a number, or a range such as 2-5; compare takes several"
    return typer.Option(metavar="N", help=f"{what}: {forms}. Default: 5; for eval, as trained.")


@dataclass(frozen=True)
class DataFile(LabelledFile):
    """Reading the file"""

    # None leaves a plan's own encoding in force.
    encoding: Annotated[
        str | None, typer.Option(help="Text encoding of the data. Default: utf-8.")
    ] = None  # type: ignore[assignment]


@dataclass(frozen=True)
class EpisodeOptions:
    """Episodes"""

    way: Annotated[list[str] | None, _sizes("Classes per episode")] = None
    shot: Annotated[list[str] | None, _sizes("Labelled rows per class")] = None
    query: Annotated[
        int | None, _count("Query rows per class. Default: 25; for eval, as trained.")
    ] = None
    queries: Annotated[int | None, _count("Queries in all, in place of --query.", 1, 10**9)] = None
    dirichlet: Annotated[
        float | None,
        typer.Option(metavar="ALPHA", help="Share the queries unevenly, by Dirichlet proportions."),
    ] = None
    unseen: Annotated[
        int | None, _count("Classes with queries but no support; adds an AUROC.", 0)
    ] = None
    groups: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Keep an episode to one value of this column or file."),
    ] = None
    skip_small: Annotated[
        bool | None,
        typer.Option("--skip-small", help="Leave out classes with under shot + query rows."),
    ] = None
    episodes: Annotated[int | None, _count("Test episodes. Default: 1000.", 1, 10**9)] = None


@dataclass(frozen=True)
class TestingOptions:
    """Testing"""

    episode_list: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Test on these episodes, exported or published in JSON."),
    ] = None
    resamples: Annotated[
        int | None,
        _count("Measure the interval for new rows by N more tests. 20 will do.", 0, 10**6),
    ] = None


@dataclass(frozen=True)
class HeadOptions:
    """The head's settings"""

    head: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=X,...",
            help="A head's setting, as in steps=20 or tim.steps=20; repeat it for more. Of several "
            "values, training takes the best on the validation classes.",
        ),
    ] = None
    lam: Annotated[
        str | None,
        typer.Option(metavar="X,...", help="Short for --head lam=X. Ridge's is then fixed."),
    ] = None


@dataclass(frozen=True)
class InputOptions(EncoderOptions):
    """What the model reads"""

    encoder: Annotated[
        str | None,
        typer.Option(help="The sentence model of those that read one. Default: all-MiniLM-L6-v2."),
    ] = None
    vectors: Annotated[
        str | None,
        typer.Option(
            help="Word vectors: a file, a folder, or a Hugging Face model's name; "
            "contextual:MODEL for an encoder's outputs."
        ),
    ] = None
    max_tokens: Annotated[
        int | None, _count("Cut texts here for word vectors. Default: no cut.")
    ] = None
    min_count: Annotated[int | None, _count("Rarer words get a zero vector. Default: 1.")] = None


@dataclass(frozen=True)
class TrainingOptions:
    """Training"""

    variant: Annotated[
        str | None,
        typer.Option(help="A signature model's form: released (the default) or paper."),
    ] = None
    max_steps: Annotated[
        int | None, _count("Stop by this step. Default: 5000, for most models.", 0)
    ] = None
    batch_size: Annotated[
        int | None, _count("Episodes per step. Default: 1; 10 for MAML.", 1, 2**16)
    ] = None
    learning_rate: Annotated[
        float | None, typer.Option(help="The learning rate. Default: 0.001, for most models.")
    ] = None
    patience: Annotated[
        int | None, _count("Stop after this many validations without gain. Default: 20.")
    ] = None
    recipe: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=X,...",
            help="Any setting of training, as in optimizer=adamw, warmup=0.1 or way=10; repeat it "
            "for more. Of several values, training takes the best on the validation classes.",
        ),
    ] = None


def settings_of(*shared: Any, grid: bool = False, **more: Any) -> dict[str, Any]:
    """The settings that these groups of options and `more` give, under a plan's keys.

    With `grid`, there may be several ways and shots. Otherwise the last flag counts.
    """
    found = {key: value for group in shared for key, value in vars(group).items()} | more
    for name, least in (("way", 2), ("shot", 1)):
        values = found.pop(name) or []
        values = split_commas(values) if grid else values[-1:]
        found[f"{name}s"] = [_size(f"--{name}", each, least) for each in values] or None
    lam = found.pop("lam")
    head = [*([] if lam is None else [f"lam={lam}"]), *(found["head"] or [])]
    found["head"] = _named_values(head, "--head", "steps=20", "; --model names the head")
    found["recipe"] = _named_values(found.get("recipe") or [], "--recipe", "warmup=0.1")
    return {key: value for key, value in found.items() if value is not None}


def split_commas(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]


def _size(flag: str, given: str, least: int) -> int | tuple[int, int]:
    """Read a number, or a range such as 1-5."""
    found = re.fullmatch(r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?", given)
    if found is None:
        raise InputError(f"{flag} takes whole numbers, or ranges such as 2-5; got {given!r}")
    low, high = int(found[1]), int(found[2] or found[1])
    if not least <= low <= high:
        raise InputError(f"{flag} must be {least} or more, and a range must rise; got {given!r}")
    return low if low == high else (low, high)


def _named_values(
    settings: list[str], flag: str, example: str, advice: str = ""
) -> dict[str, Any] | None:
    """Read each NAME=X,... of a flag."""
    found: dict[str, Any] = {}
    for setting in settings:
        name, _, values = (part.strip() for part in setting.partition("="))
        if not (name and values):
            raise InputError(f"{flag} takes a setting such as {example}, not {setting!r}{advice}")
        if name in found:
            raise InputError(f"{name} is set twice; to choose among values, part them by commas")
        found[name] = [_value(each.strip()) for each in values.split(",")]
    return found or None


def _value(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _WORDS.get(text.lower(), text)
