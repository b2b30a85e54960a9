"""Models that were trained to transcribe whole pages, and how each must be asked. Another such model is a row."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PageReader:
    families: tuple[str, ...]
    end: str
    """The control token that ends a page. Having it tells such a checkpoint from the rest of its family."""
    prompt: str
    dpi: int
    """At which a PDF is drawn. The picture then gets the reference's geometry."""
    markup: str


PAGE_READERS = (PageReader(("idefics3", "smolvlm"), "</doctag>", "Convert this page to docling.", 144, "doctags"),)


def find_page_reader(folder: Path, family: str) -> PageReader | None:
    readers, vocabulary = [each for each in PAGE_READERS if family in each.families], folder / "tokenizer.json"
    tokens = vocabulary.read_bytes() if readers and vocabulary.is_file() else b""
    return next((reader for reader in readers if f'"{reader.end}"'.encode() in tokens), None)
