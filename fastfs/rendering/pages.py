"""HTML pages. Each is one file that runs no script and fetches nothing."""

from pathlib import Path
from typing import Any

from fastfs.rendering.lines import one_line, printable

_PAGE_CHARS = 2000  # of one value


def render_page(template: Path, **values: Any) -> str:
    """Fill a Jinja template, in which every value stays text.

    The template extends "base.html", and may import `html_table` from "table.html".
    """
    import jinja2  # here, because most commands write no page

    def shown(value: Any) -> Any:
        is_markup = hasattr(value, "__html__")  # what a macro gave
        return value if is_markup else one_line(printable(str(value)), _PAGE_CHARS)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=shown,
    )
    return environment.get_template(template.name).render(values)
