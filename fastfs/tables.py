"""The one writer of text tables."""

from collections.abc import Sequence

from tabulate import tabulate


def aligned(
    header: Sequence[str], rows: Sequence[Sequence[str]], style: str = "pipe", *, names: int = 1
) -> str:
    """Markdown, or "simple" for a terminal. The columns after the first `names` hold figures."""
    sides = ["left"] * names + ["right"] * (len(header) - names)
    return tabulate(rows, header, style, disable_numparse=True, colalign=sides if rows else None)
