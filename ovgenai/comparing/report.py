"""A comparison as HTML."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from ovgenai.errors import InputError
from ovgenai.media import markup
from ovgenai.media.pages import open_pages

_SHOWN, _WITH_PICTURES = 2000, 100


def render(labels: list[str], sides: Sequence[Any], pair: Sequence[Any], rows: Sequence[Any], *, is_page: bool) -> str:
    """Errors come first, then changed answers, each by falling divergence."""
    ordered = sorted(rows, key=lambda row: (not row.error, not row.is_changed, -row.divergence))[:_SHOWN]
    pictures = [_picture(row.question.options.get("images", ())) for row in ordered[:_WITH_PICTURES]]
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    hidden = len(rows) - len(ordered)
    return template.render(
        labels=labels, sides=sides, pair=pair, rows=ordered, pictures=pictures, hidden=hidden, is_page=is_page
    )


def _picture(images: Sequence[Any]) -> str:
    with suppress(InputError):
        return markup.picture(open_pages(images[0], "the picture")[0].load(), 160) if images else ""
    return ""
