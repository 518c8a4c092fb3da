"""The published figures, as CSV files in this folder, and how a script adds to them.

A table is named by its path, such as "speed/encoder". Every row says which machine measured it.
"""

import argparse
import csv
import os
import platform
import re
from pathlib import Path

import torch

from fastfs.rendering import aligned
from fastfs.storage import atomic_write

FOLDER = Path(__file__).parent
MACHINE = "Machine"


def parser(description):
    """A script's argument parser, with the options that `report` and `save` read."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument(
        "--save",
        nargs="?",
        type=Path,
        const=FOLDER,
        metavar="FOLDER",
        help="keep the figures: in bench/results, unless a folder is given",
    )
    made.add_argument("--machine", help="how to name this machine beside them")
    return made


def this_machine(device=None):
    if device is not None and device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text("utf-8")) if info.exists() else None
    name = model[1] if model else platform.machine()
    return f"{name}, {torch.get_num_threads()} of {os.cpu_count()} cores"


def read(name, folder=FOLDER):
    """A table's rows, each as {column: text}."""
    with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def save(options, name, rows, keys=1):
    """With `--save`, adds `rows` to a table. A part of a table can so be measured by itself.

    The rows take the place of any old ones that have the same first `keys` cells.
    """
    if options.save is None or not rows:
        return
    machine = options.machine or this_machine(vars(options).get("device"))
    rows = [{**row, MACHINE: machine} for row in rows]
    path, columns = options.save / f"{name}.csv", list(rows[0])

    def grouped(rows):
        groups = {}
        for row in rows:
            groups.setdefault(tuple(str(row[key]) for key in columns[:keys]), []).append(row)
        return groups

    groups = grouped(read(name, options.save) if path.exists() else []) | grouped(rows)
    rows = [row for group in groups.values() for row in group]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        columns = dict.fromkeys(columns + [column for row in rows for column in row])
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def report(options, name, header, rows, keys=1):
    """Prints a table, and saves it."""
    print(aligned(header, rows, names=keys), end="\n\n", flush=True)
    save(options, name, [dict(zip(header, row, strict=True)) for row in rows], keys)
