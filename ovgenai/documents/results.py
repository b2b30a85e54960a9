"""What parsing gives: a record for each page, and the document that they make."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageDraw

from ovgenai.documents import doctags
from ovgenai.documents.writing import Sheet, as_text, form_of, save, whole_document
from ovgenai.media.pages import Page

if TYPE_CHECKING:
    from docling_core.types.doc import DoclingDocument

_GOOD_COVERAGE, _LISTED_NUMBERS = 0.85, 8
_ENDINGS = {"loop": "the model began to repeat itself", "length": "the model reached its limit of tokens"}
_RECOVERIES = {
    "text_layer": "the rest is from the PDF's text layer",
    "retry": "it was read again with sampling",
    None: "the rest of the page is missing",
}
_COLOURS = {doctags.TABLE: "#c2410c", doctags.PICTURE: "#15803d", doctags.FORMULA: "#7e22ce", doctags.TEXT: "#1d4ed8"}


@dataclass(frozen=True)
class ParsedPage:
    file: str
    page: int
    """Counted from 1."""
    doctags: str = field(repr=False)
    """After any recovery."""
    token_ids: list[int] = field(repr=False)
    """As the model first gave them."""
    decoder_passes: int
    """The passes that gave those tokens. Without speculation there is one for each."""
    finish_reason: str
    """ "stop", "loop" or "length"."""
    recovery: str | None
    """How a page that did not stop was completed: "text_layer", "retry", or not at all."""
    coverage: float | None
    """The share of the text layer that the result has. None where there is no layer."""
    unknown_numbers: list[str]
    """Those in the result that the text layer lacks."""
    timing: dict[str, float] = field(repr=False)
    """Milliseconds by stage."""
    _source: Page = field(repr=False, compare=False)

    @property
    def problem(self) -> str | None:
        """Why the model did not finish the page, and what was done about it."""
        ending = _ENDINGS.get(self.finish_reason)
        return ending and f"{ending}; {_RECOVERIES[self.recovery]}"

    @property
    def warnings(self) -> list[str]:
        found = [self.problem] if self.problem else []
        if self.coverage is not None and self.coverage < _GOOD_COVERAGE:
            found.append(f"the result has only {self.coverage:.0%} of the text layer")
        if numbers := self.unknown_numbers:
            more = f" and {len(numbers) - _LISTED_NUMBERS} more" if numbers[_LISTED_NUMBERS:] else ""
            found.append(
                f"the text layer lacks these numbers of the result: {'; '.join(numbers[:_LISTED_NUMBERS])}{more}"
            )
        return [f"{self.file}, page {self.page}: {warning}." for warning in found]

    @property
    def markdown(self) -> str:
        return as_text([self._sheet], "md", self.file)

    @property
    def _sheet(self) -> Sheet:
        """A page that the model did not finish says so at its end."""
        note = doctags.element(doctags.TEXT, None, f"[Page {self.page}: {self.problem}.]") if self.problem else ""
        return Sheet(self.doctags.removeprefix("<doctag>").removesuffix("</doctag>") + note, self._source)

    def as_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if not each.name.startswith("_")}

    def draw(self) -> Image.Image:
        """The page with the box of each element, numbered in reading order."""
        pen = ImageDraw.Draw(image := Image.fromarray(self._source.load()))
        boxed = (
            (each.label, each.box)
            for each in doctags.elements(doctags.repaired(self.doctags, min(image.size)))
            if each.box
        )
        for number, (label, box) in enumerate(boxed, 1):
            corners, colour = (
                [side * length for side, length in zip(box, image.size * 2, strict=True)],
                _COLOURS.get(label, "#b91c1c"),
            )
            pen.rectangle(corners, outline=colour, width=2)
            pen.text((corners[0] - 4, corners[1]), str(number), colour, anchor="ra", font_size=image.height / 90)
        return image


@dataclass(frozen=True)
class ParsedDocument:
    file: str
    pages: list[ParsedPage]

    @property
    def markdown(self) -> str:
        """Figures are placeholders here; `save` writes them as files."""
        return as_text(self._sheets, "md", self.file)

    @property
    def html(self) -> str:
        return as_text(self._sheets, "html", self.file)

    @property
    def doctags(self) -> str:
        return as_text(self._sheets, "doctags", self.file)

    @property
    def document(self) -> "DoclingDocument":
        return whole_document(self._sheets, self.file)

    @property
    def _sheets(self) -> list[Sheet]:
        return [page._sheet for page in self.pages]

    def save(self, path: str | os.PathLike[str], to: str | None = None) -> None:
        """In the format `to`, or the one that the name's ending says. Figures go in a folder beside it."""
        save(self._sheets, target := Path(path).expanduser(), to or form_of(target), self.file)

    def __str__(self) -> str:
        return self.markdown

    _repr_markdown_ = __str__
