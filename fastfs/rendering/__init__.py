"""Results for people to read: one table type in four forms, and pages that are one file."""

from fastfs.rendering.lines import one_line, printable
from fastfs.rendering.pages import render_page
from fastfs.rendering.tables import Table, aligned

__all__ = ["Table", "aligned", "one_line", "printable", "render_page"]
