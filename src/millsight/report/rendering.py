"""Rendering the templates into single, offline pages."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from millsight.report.formatting import format_metric, format_percent


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("millsight.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"figure": format_metric, "percent": format_percent}
    return environment


def build_curve_points(values: Sequence[float]) -> list[tuple[float, float]]:
    """Return the x, y points of a chart whose `values` are at x = 0, 0.01 ... 1."""
    return [(index / 100, value) for index, value in enumerate(values)]


def render_page(template: str, path: Path, **values: Any) -> None:
    """Render `templates/<template>.html` with `values` to the file `path`."""
    with path.open("w", encoding="utf-8", errors="backslashreplace") as page:
        page.writelines(_get_environment().get_template(f"{template}.html").generate(values))


def render_text(template: str, **values: Any) -> str:
    """Return `templates/<template>.html`, rendered with `values`."""
    return _get_environment().get_template(f"{template}.html").render(values)
