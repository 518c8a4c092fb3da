"""Suites, which are plans that come with fastfs and run on a folder of the user's data."""

from pathlib import Path

from fastfs.arguments import checks_types
from fastfs.compare.plan import Plan, plan_from
from fastfs.errors import InputError
from fastfs.storage import PathLike

_FORMS = """
  data.jsonl.gz      a JSON object on each line, with "text" and an integer "label"
  labels.json        a list of the labels' names
  splits_5fold.json  a list or table of folds, each with the labels to "train", "val" and "test" on
"""


@checks_types
def read_suite(name: str, folder: PathLike) -> Plan:
    """The plan of a named suite, such as "five-splits", for the data sets in `folder`.

    If a file is missing there, the error says what the folder must hold.
    """
    known = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
    if name not in known:
        raise InputError(f"there is no suite called {name!r}; choose from {', '.join(known)}")
    root = Path(folder).expanduser()
    plan = plan_from(known[name], root)
    sets = [Path(data.path).parent.name for data in plan.data]
    files = [line.split()[0] for line in _FORMS.strip().splitlines()]
    wanted = [f"{each}/{file}" for each in sets for file in files]
    if missing := [file for file in wanted if not (root / file).is_file()]:
        lacks = "all of its files" if missing == wanted else ", ".join(missing)
        raise InputError(
            f"the suite {name} cannot run, because {root} lacks {lacks}. It needs the folders "
            f"{', '.join(sets)}, each with:{_FORMS}"
            f"To run it on other data sets, copy its plan, {known[name]}, and edit that"
        )
    return plan
