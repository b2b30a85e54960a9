"""What parsing gives: a record for each page, and the document that they make."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from PIL import Image, ImageDraw

from ovgenai.documents import doctags
from ovgenai.documents.blocks import Block, Sheet, as_text
from ovgenai.documents.chunks import CHUNK_TOKENS, Chunk, Chunking, chunks_of
from ovgenai.documents.regions import with_figures
from ovgenai.documents.writing import Output, form_of
from ovgenai.errors import InputError
from ovgenai.media.pages import Page

if TYPE_CHECKING:
    from collections.abc import Callable

    from docling_core.types.doc import DoclingDocument

_GOOD_COVERAGE = 0.85
_LISTED_NUMBERS = 8
_ENDINGS = {"loop": "the model began to repeat itself", "length": "the model reached its limit of tokens"}
_RECOVERIES = {
    "text_layer": "the rest is from the PDF's text layer",
    "retry": "it was read again with sampling",
    None: "the rest of the page is missing",
}
_UNREAD = "it has writing that could not be read"
_DOUBTS = {
    "formula": "a formula is in the text layer's characters, not LaTeX",
    "table": "a table's columns are a guess",
}
_COLOURS = {"table": "#c2410c", "picture": "#15803d", "formula": "#7e22ce", "text": "#1d4ed8"}
_RECORD = (
    *("file", "page", "doctags", "token_ids", "decoder_passes", "finish_reason", "recovery", "coverage"),
    *("unknown_numbers", "timing"),
)


@dataclass(frozen=True)
class ParsedPage:
    file: str
    page: int
    """Counted from 1."""
    blocks: list[Block] = field(repr=False)
    """In reading order."""
    token_ids: list[int] = field(default_factory=list, repr=False)
    """As the model first gave them: for the page, or for each of its regions in turn."""
    decoder_passes: int = 0
    """The passes that gave those tokens. Without speculation there is one for each."""
    finish_reason: str = "stop"
    """ "stop", "loop", "length" or "unread"."""
    recovery: str | None = None
    """How a page that did not stop was completed: "text_layer", "retry", or not at all."""
    coverage: float | None = None
    """For a page that the model read whole, the share of the text layer that the result has."""
    unknown_numbers: list[str] = field(default_factory=list)
    """Those in the model's result that the text layer lacks."""
    timing: dict[str, float] = field(default_factory=dict, repr=False)
    """Milliseconds by stage."""
    _markup: str | None = field(default=None, repr=False)
    """The model's own DocTags, if the blocks are nothing but those."""
    _source: Page | None = field(default=None, repr=False, compare=False)

    @property
    def doctags(self) -> str:
        return self._markup or f"<doctag>{doctags.write(self.blocks)}</doctag>"

    @property
    def size(self) -> tuple[float, float] | None:
        """The width and height: in points for a PDF, and in pixels for a picture."""
        source = self._source
        return None if source is None else source.points or (source.size.width, source.size.height)

    @property
    def problem(self) -> str | None:
        """Why the page was not read to its end, and what was done about it."""
        ending = _ENDINGS.get(self.finish_reason)
        return _UNREAD if self.finish_reason == "unread" else ending and f"{ending}; {_RECOVERIES[self.recovery]}"

    @property
    def warnings(self) -> list[str]:
        found = [self.problem] if self.problem else []
        found += dict.fromkeys(_DOUBTS[block.doubt] for block in self.blocks if block.doubt in _DOUBTS and block.doubt)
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
        return Output("md", self.file).text([self._sheet])

    @property
    def _sheet(self) -> Sheet:
        """A page that was not read to its end says so there."""
        notes = [note(f"[Page {self.page}: {self.problem}.]")] if self.problem else []
        markup = self._markup and self._markup.removeprefix("<doctag>").removesuffix("</doctag>") + doctags.write(notes)
        return Sheet(self.page, self.size, (*self.blocks, *notes), markup)

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _RECORD} | {"blocks": [block.summary() for block in self.blocks]}

    def _stored(self) -> dict[str, Any]:
        """The page as a journal keeps it."""
        record = {name: getattr(self, name) for name in _RECORD}
        return record | {"doctags": self._markup, "blocks": [block.stored() for block in self.blocks]}

    @classmethod
    def _restored(cls, stored: dict[str, Any], source: Page) -> Self:
        """A journal of format 1 may have a page's DocTags alone."""
        record: dict[str, Any] = {name: stored[name] for name in _RECORD if name != "doctags"} | {"file": source.file}
        if "blocks" in stored:
            blocks = [Block.restored(block) for block in stored["blocks"]]
        else:
            blocks = with_figures(doctags.read(stored["doctags"]), source)
        return cls(**record, blocks=blocks, _markup=stored["doctags"], _source=source)

    def draw(self, boxes: list[list[float]] | None = None) -> Image.Image:
        """The page with the box of each block, numbered in reading order, or with only the given `boxes`."""
        if self._source is None:
            raise InputError(f"{self.file} has no pages that can be drawn. Save it as a PDF.")
        image = Image.fromarray(self._source.load())
        pen = ImageDraw.Draw(image)
        own = [(_COLOURS.get(block.label, "#b91c1c"), block.box) for block in self.blocks if block.box]
        for number, (colour, box) in enumerate(own if boxes is None else [("#b91c1c", box) for box in boxes], 1):
            corners = [side * length for side, length in zip(box, image.size * 2, strict=True)]
            pen.rectangle(corners, outline=colour, width=2)
            pen.text((corners[0] - 4, corners[1]), str(number), colour, anchor="ra", font_size=image.height / 90)
        return image


def note(text: str) -> Block:
    """What ovgenai has to say of a page, in the result."""
    return Block("text", None, "text_layer", as_text(text))


@dataclass(frozen=True)
class ParsedDocument:
    file: str
    pages: list[ParsedPage]
    _digest: str = field(default="", repr=False)
    _count_tokens: "Callable[[str], int] | None" = field(default=None, repr=False, compare=False)

    @property
    def markdown(self) -> str:
        """Figures are placeholders here; `save` writes them as files."""
        return self._output("md").text(self._sheets)

    @property
    def html(self) -> str:
        return self._output("html").text(self._sheets)

    @property
    def doctags(self) -> str:
        return self._output("doctags").text(self._sheets)

    @property
    def document(self) -> "DoclingDocument":
        return self._output("json").document(self._sheets)

    def chunks(self, max_tokens: int = CHUNK_TOKENS, count_tokens: "Callable[[str], int] | None" = None) -> list[Chunk]:
        """Passages for retrieval. Tokens are counted by the page model's tokenizer, or else by `count_tokens`."""
        return list(chunks_of(self._sheets, self.file, Chunking(max_tokens, count_tokens or self._count_tokens)))

    def save(self, path: str | os.PathLike[str], to: str | None = None, *, page_marks: bool = False) -> None:
        """In the format `to`, or the one that the name's ending says. Figures go in a folder beside it."""
        target = Path(path).expanduser()
        self._output(to or form_of(target), page_marks).save(self._sheets, target)

    @property
    def _sheets(self) -> list[Sheet]:
        return [page._sheet for page in self.pages]

    def _output(self, form: str, page_marks: bool = False) -> Output:
        return Output(form, self.file, self._digest, page_marks, Chunking(count_tokens=self._count_tokens))

    def __str__(self) -> str:
        return self.markdown

    _repr_markdown_ = __str__
