"""Pages to Markdown, HTML, JSON or DocTags. One page's pixels are held at a time."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from blake3 import blake3

from ovgenai.errors import check_choice
from ovgenai.media.pages import Page
from ovgenai.package.files import check_ending, make_folder, replacing

if TYPE_CHECKING:
    from docling_core.types.doc import DoclingDocument
    from PIL import Image

FORMS = ("md", "html", "json", "doctags")
"""Each is also its files' ending."""


class Sheet(NamedTuple):
    markup: str
    """Its elements, without the `<doctag>` around them."""
    page: Page


def form_of(path: Path) -> str:
    """The format that a result's name asks for. A name that promises any other is refused."""
    check_ending(path, (*FORMS, "htm"))
    ending = path.suffix.lower().removeprefix(".")
    return ending if ending in FORMS else "html" if ending == "htm" else "md"


def pieces(sheets: Iterable[Sheet], form: str, file: str, target: Path | None = None) -> Iterator[str]:
    """Markdown and DocTags come page by page. Figures are saved beside `target`; without one they are left out."""
    from docling_core.types.doc import ImageRefMode  # it takes seconds to import

    from ovgenai.documents.docling import as_html, as_markdown

    check_choice("to", form, FORMS)
    mode = ImageRefMode.REFERENCED if target else ImageRefMode.PLACEHOLDER
    if form == "doctags":
        yield "<doctag>"
        yield from ("<page_break>" * bool(index) + sheet.markup for index, sheet in enumerate(sheets))
        yield "</doctag>\n"
    elif form == "md":
        texts = (as_markdown(page, mode) for page in _documents(sheets, file, target))
        yield from ("\n" * bool(index) + f"{text}\n" for index, text in enumerate(filter(None, texts)))
    else:
        whole = whole_document(sheets, file, target)
        as_json = form == "json"
        yield (whole.model_dump_json(by_alias=True, exclude_none=True) if as_json else as_html(whole, mode)) + "\n"


def as_text(sheets: Iterable[Sheet], form: str, file: str) -> str:
    return "".join(pieces(sheets, form, file))


def save(sheets: Iterable[Sheet], target: Path, form: str, file: str) -> None:
    """The file appears once it is whole."""
    with replacing(target) as output:
        write(output, sheets, target, form, file)


def write(output: IO[bytes], sheets: Iterable[Sheet], target: Path, form: str, file: str) -> None:
    """Writes to `output`, which is to become `target`."""
    for piece in pieces(sheets, form, file, target):
        output.write(piece.encode())
        output.flush()


def whole_document(sheets: Iterable[Sheet], file: str, target: Path | None = None) -> "DoclingDocument":
    from ovgenai.documents.docling import concatenated

    return concatenated(list(_documents(sheets, file, target)), Path(file).stem)


def figures_folder(target: Path) -> Path:
    return target.with_name(f"{target.stem}_figures")


def _save_figure(pixels: "Image.Image", target: Path, name: str) -> Path:
    """A figure never replaces another picture, which may be edited or belong to another result."""
    png = io.BytesIO()
    pixels.save(png, "PNG")
    content = png.getvalue()
    path = figures_folder(target) / f"{name}.png"
    while path.exists() and path.read_bytes() != content:
        path = path.with_stem(f"{path.stem}-{blake3(content).hexdigest(4)}")
    make_folder(path.parent)
    with replacing(path, part_of=target) as output:
        output.write(content)
    return path


def _documents(sheets: Iterable[Sheet], file: str, target: Path | None) -> Iterator["DoclingDocument"]:
    from ovgenai.documents.docling import page_document

    for sheet in sheets:
        document = page_document(f"<doctag>{sheet.markup}</doctag>", sheet.page, Path(file).stem)
        for number, figure in enumerate(document.pictures if target else [], 1):
            if target and figure.image and (pixels := figure.image.pil_image):
                path = _save_figure(pixels, target, f"page-{sheet.page.number}-{number}")
                figure.image = type(figure.image)(**{**dict(figure.image), "uri": path.relative_to(target.parent)})
        yield document
