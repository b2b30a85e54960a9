"""Pieces of HTML, for reports and for Jupyter. Whatever is not already `Markup` is escaped."""

import base64
import io
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup
from PIL import Image


def text(content: object) -> Markup:
    return Markup('<div style="white-space: pre-wrap; margin: .4em 0">{}</div>').format(str(content).strip())


def note(content: str) -> Markup:
    return Markup('<div style="font-size: .85em; opacity: .7">{}</div>').format(content)


def share(value: float) -> Markup:
    return Markup('<meter value="{0:.3f}"></meter> {0:.2f}').format(value)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Markup:
    def line(tag: str, cells: Iterable[object]) -> Markup:
        cell = Markup(f'<{tag} style="text-align: left">{{}}</{tag}>')
        return Markup("<tr>{}</tr>").format(Markup().join(map(cell.format, cells)))

    return Markup("<table>{}{}</table>").format(line("th", header), Markup().join(line("td", row) for row in rows))


def picture(pixels: np.ndarray | Image.Image, side: int = 420) -> Markup:
    return Markup('<img alt="" style="display: inline" src="{}"> ').format(thumbnail_url(pixels, side))


def thumbnail_url(pixels: np.ndarray | Image.Image, side: int) -> str:
    """A data URL of a JPEG of at most `side` pixels each way."""
    image = pixels.copy() if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def audio(wav: bytes) -> Markup:
    return Markup('<audio controls src="data:audio/wav;base64,{}"></audio>').format(base64.b64encode(wav).decode())
