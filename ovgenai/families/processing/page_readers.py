"""Models that were trained to transcribe whole pages, and how each must be asked. Another such model is a row."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PageReader:
    families: tuple[str, ...]
    end: str
    """The special token that ends a page. Having it tells such a checkpoint from the rest of its family.

    It is empty where the whole family reads pages, and ends one as it ends any answer.
    """
    prompt: str
    dpi: int
    """The resolution at which a PDF is drawn. The picture then gets the reference's geometry."""
    markup: str
    """The markup that the model writes: one of `documents.markups.MARKUPS`."""
    formula_prompt: str
    table_prompt: str
    """These ask about one region of a page. A region of text gets `prompt`."""
    reads_crops: bool = True
    """Whether it reads text that is cut out. If not, it gets the page with all but the region left white."""


_RECOGNITION = ("Formula Recognition:", "Table Recognition:")
PAGE_READERS = (
    PageReader(
        ("idefics3", "smolvlm"),
        "</doctag>",
        "Convert this page to docling.",
        144,
        "doctags",
        "Convert formula to LaTeX.",
        "Convert this table to OTSL.",
        reads_crops=False,
    ),
    PageReader(("paddleocr_vl",), "", "OCR:", 144, "markdown", *_RECOGNITION),
    PageReader(("glm_ocr",), "", "Text Recognition:", 200, "markdown", *_RECOGNITION),
)


def find_page_reader(folder: Path, family: str) -> PageReader | None:
    readers = [each for each in PAGE_READERS if family in each.families]
    vocabulary = folder / "tokenizer.json"
    tokens = vocabulary.read_bytes() if any(each.end for each in readers) and vocabulary.is_file() else b""
    return next((reader for reader in readers if not reader.end or f'"{reader.end}"'.encode() in tokens), None)
