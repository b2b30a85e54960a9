"""The boxes in an answer, in the pixels of the picture as the caller gave it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from ovgenai.media.images import Picture, Size

_COLOURS = ("#dc2626", "#1d4ed8", "#15803d", "#7e22ce", "#c2410c", "#0e7490")


class Box(NamedTuple):
    label: str
    left: float
    top: float
    right: float
    bottom: float


def placed(label: str, shares: Sequence[float], size: Size, picture: Picture | None) -> Box:
    """`shares` are of the sides of what the model saw, which is `picture` unless it came encoded."""
    corners = [(x * size.width, y * size.height) for x, y in (shares[:2], shares[2:])]
    if picture and picture.cut_from:
        corners = [picture.cut_from[1](*corner) for corner in corners]
    (left, right), (top, bottom) = (sorted(round(value, 1) for value in axis) for axis in zip(*corners, strict=True))
    return Box(label, left, top, right, bottom)


def draw(boxes: Iterable[Box], image: Image.Image) -> Image.Image:
    """In place. Each label has its own colour."""
    pen, colours, height = ImageDraw.Draw(image), dict[str, str](), max(10, max(image.size) // 50)
    for label, left, top, right, bottom in boxes:
        colour = colours.setdefault(label, _COLOURS[len(colours) % len(_COLOURS)])
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(1, height // 6))
        place = left, max(0, top - 1.2 * height)
        pen.rectangle(pen.textbbox(place, label, font_size=height), colour)
        pen.text(place, label, "white", font_size=height)
    return image
