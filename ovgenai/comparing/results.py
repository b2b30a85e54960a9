"""A comparison's figures, and its summary as text and as HTML."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from statistics import mean, median
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from ovgenai.comparing.questions import Question
from ovgenai.errors import InputError
from ovgenai.media import markup
from ovgenai.media.pages import open_pages
from ovgenai.package.files import check_ending, replacing


@dataclass(frozen=True)
class Reply:
    text: str
    is_right: bool | None
    ttft_ms: float
    tpot_ms: float
    is_cut: bool = False
    """Whether it ended at the limit of tokens."""


@dataclass
class Row:
    question: Question
    replies: list[Reply] = field(default_factory=list)
    """A's and B's."""
    tokens: list[tuple[str, bool, float]] = field(default_factory=list)
    """One entry for each token of A's answer: the token, whether both find the same one likeliest there, and the
    divergence.
    """
    error: str | None = None

    @property
    def is_changed(self) -> bool:
        return len({reply.text for reply in self.replies}) > 1

    @property
    def divergence(self) -> float:
        return mean([divergence for *_, divergence in self.tokens] or [0.0])


@dataclass(repr=False)
class Comparison:
    labels: list[str]
    sizes: list[int]
    rows: list[Row]

    @property
    def summary(self) -> dict[str, Any]:
        """A figure is None where there was nothing to measure it on."""
        answered = [row for row in self.rows if not row.error]
        tokens = [token for row in answered for token in row.tokens]
        return {
            "questions": len(self.rows),
            "with_answers": sum(bool(row.question.answers) for row in answered),
            "top1_agreement": mean(float(agrees) for _, agrees, _ in tokens) if tokens else None,
            "kl_divergence": mean(divergence for *_, divergence in tokens) if tokens else None,
            "a": self._side(0, [row.replies[0] for row in answered]),
            "b": self._side(1, [row.replies[1] for row in answered]),
            "changed": [
                {"id": row.question.id, "a": row.replies[0].text, "b": row.replies[1].text}
                for row in answered
                if row.is_changed
            ],
            "errors": [{"id": row.question.id, "error": row.error} for row in self.rows if row.error],
        }

    def _side(self, index: int, replies: list[Reply]) -> dict[str, Any]:
        marks = [float(reply.is_right) for reply in replies if reply.is_right is not None]
        later = [reply.tpot_ms for reply in replies if reply.tpot_ms]
        return {
            "model": self.labels[index],
            "accuracy": mean(marks) if marks else None,
            "cut": sum(reply.is_cut for reply in replies),
            "ttft_ms": round(mean(reply.ttft_ms for reply in replies), 2),
            "tpot_ms": round(median(later), 2) if later else None,
            "size_mb": round(self.sizes[index] / 1e6, 2),
        }

    def _figures(self) -> tuple[list[list[str]], list[tuple[str, str]]]:
        """The figures of each side, and those of the pair, as they are shown."""
        summary = self.summary
        names = {
            "accuracy": (f"Right, of {summary['with_answers']}", "{:.1%}"),
            "cut": ("Cut at the limit", "{:,}"),
            "ttft_ms": ("First token", "{:,.0f} ms"),
            "tpot_ms": ("Each later token", "{:.1f} ms"),
            "size_mb": ("Weights", "{:,.1f} MB"),
        }
        sides = [[name, *(_shown(form, summary[side][key]) for side in "ab")] for key, (name, form) in names.items()]
        pair = [
            ("Answers changed", f"{len(summary['changed'])} of {len(self.rows) - len(summary['errors'])}"),
            ("Top-1 agreement", _shown("{:.1%}", summary["top1_agreement"])),
            ("KL divergence", _shown("{:.4f} nats a token", summary["kl_divergence"])),
        ]
        return sides, pair + [("Questions that failed", str(len(summary["errors"])))] * bool(summary["errors"])

    def __str__(self) -> str:
        sides, pair = self._figures()
        lines = [f"A: {self.labels[0]}", f"B: {self.labels[1]}", ""]
        lines += [f"{name:<22}{a:>12}{b:>12}" for name, a, b in [["", "A", "B"], *sides]]
        return "\n".join([*lines, "", *(f"{name:<22}{value}" for name, value in pair)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render(self.labels, *self._figures(), self.rows, is_page=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as one HTML file that loads nothing else."""
        check_ending(Path(path), ("html", "htm"))
        with replacing(Path(path)) as file:
            file.write(self._page())

    def _page(self) -> bytes:
        return render(self.labels, *self._figures(), self.rows, is_page=True).encode(errors="replace")


def _shown(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)


_SHOWN = 2000
_WITH_PICTURES = 100
_PICTURES_A_ROW = 12
_SIDE = 160


def render(labels: list[str], sides: Sequence[Any], pair: Sequence[Any], rows: Sequence[Any], *, is_page: bool) -> str:
    """The report's HTML. Errors come first, then changed answers, each by falling divergence."""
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
