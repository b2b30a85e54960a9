"""A comparison as HTML."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from ovgenai.comparing.questions import Question
from ovgenai.errors import InputError
from ovgenai.media import markup
from ovgenai.media.pages import open_pages

_SHOWN, _WITH_PICTURES = 2000, 100
_PICTURES_A_ROW, _SIDE = 12, 160


def render(labels: list[str], sides: Sequence[Any], pair: Sequence[Any], rows: Sequence[Any], *, is_page: bool) -> str:
    """Errors come first, then changed answers, each by falling divergence."""
    ordered = sorted(rows, key=lambda row: (not row.error, not row.is_changed, -row.divergence))[:_SHOWN]
    pictures = [_pictures(row.question) for row in ordered[:_WITH_PICTURES]]
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    hidden = len(rows) - len(ordered)
    return template.render(
        labels=labels, sides=sides, pair=pair, rows=ordered, pictures=pictures, hidden=hidden, is_page=is_page
    )


def _pictures(question: Question) -> Markup:
    """The pictures and pages that a question shows the model, and the number of those that find no room."""
    pages = []
    for source in _sources(question):
        with suppress(InputError):  # the row's error tells of it
            pages += open_pages(source, "the picture", question.options.get("pages"))
    shown = []
    for page in pages[:_PICTURES_A_ROW]:
        with suppress(InputError):
            shown.append(markup.picture(page.load(), _SIDE))
    if len(pages) > _PICTURES_A_ROW:
        shown.append(markup.note(f"and {len(pages) - _PICTURES_A_ROW} more"))
    return Markup().join(shown)


def _sources(question: Question) -> Iterator[Any]:
    """The pictures in a question's messages, and then those beside them."""
    for message in [] if isinstance(question.prompt, str) else question.prompt:
        for part in message["content"] if isinstance(message.get("content"), list) else []:
            if isinstance(part, dict) and part.get("type") in ("image", "image_url"):
                yield from (part[key] for key in ("image", "image_url", "url", "path") if part.get(key))
    yield from question.options.get("images", ())
