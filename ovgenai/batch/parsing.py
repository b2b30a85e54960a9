"""A parsing job: many documents, a result for each, and a second run that does what is left."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from blake3 import blake3
from tqdm import tqdm

from ovgenai.batch.journal import Journal
from ovgenai.documents import writing
from ovgenai.documents.results import ParsedPage
from ovgenai.errors import Error
from ovgenai.media.pages import Page, Pages, open_pages
from ovgenai.package.files import make_folder
from ovgenai.package.survey import file_digest
from ovgenai.pipelines import internal
from ovgenai.pipelines.documents import DocumentPipeline, page_reader
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import package_for


@dataclass
class Document:
    file: Path
    target: Path | None
    """Without one, its result goes to `ParseJob.write`."""
    pages: list[Page] = field(default_factory=list)
    journal: Journal | None = None
    has_failed: bool = False

    def is_done(self, page: Page) -> bool:
        return self.journal is not None and page.number in self.journal


@dataclass
class ParseJob:
    documents: list[Document]
    form: str
    write: Callable[[str], object]
    on_page: Callable[[ParsedPage], object]
    keeps_journals: bool
    """Whether they outlive a finished document, so that it is skipped when the job is run again."""

    def run(self, model: Model, options: dict[str, Any], pages: Pages | None) -> int:
        """Returns how many documents failed. Each has had its line on standard error."""
        if self._each(lambda document: open_pages(document.file, "", pages)):  # a slip must not cost a download
            package = package_for(model, options)
            dpi, settings = page_reader(package).dpi, ascii((package.whole_fingerprint(), sorted(options.items())))
            self._parse(self._each(lambda document: _open(document, pages, dpi, settings)), package, options)
        return sum(document.has_failed for document in self.documents)

    def _each(self, work: Callable[[Document], object], documents: list[Document] | None = None) -> list[Document]:
        """Those that have not failed."""
        for document in documents or self.documents:
            try:
                if not document.has_failed:
                    work(document)
            except Error as error:
                document.has_failed = True
                tqdm.write(f"ovgenai: {error}", sys.stderr)
        return [document for document in self.documents if not document.has_failed]

    def _parse(self, documents: list[Document], model: Any, options: dict[str, Any]) -> None:
        left = [(document, page) for document in documents for page in document.pages if not document.is_done(page)]
        total = sum(len(document.pages) for document in documents)
        outcomes = internal.parse_pages(DocumentPipeline(model, **options), (page for _, page in left))
        with closing(outcomes), tqdm(total=total, initial=total - len(left), unit="page", smoothing=0) as bar:
            for document in documents:
                waiting = (next(outcomes) for page in document.pages if not document.is_done(page))
                self._each(lambda each: self._save(each, self._sheets(each, waiting, bar)), [document])  # noqa: B023
                bar.update(sum(1 for _ in waiting))

    def _sheets(self, document: Document, outcomes: Iterator[ParsedPage | Error], bar: tqdm) -> Iterator[writing.Sheet]:
        for source in document.pages:
            if document.journal and document.is_done(source):
                page = replace(ParsedPage(**document.journal.read(source.number), _source=source), file=source.file)
            else:
                outcome = next(outcomes)
                bar.update()
                if isinstance(outcome, Error):
                    raise outcome if source.file in str(outcome) else type(outcome)(f"{source.name}: {outcome}")
                page = outcome
                if document.journal:
                    document.journal.add(page.as_json())
            with tqdm.external_write_mode():
                for warning in page.warnings:
                    print(f"ovgenai: warning: {warning}", file=sys.stderr)
                self.on_page(page)
            yield page._sheet

    def _save(self, document: Document, sheets: Iterator[writing.Sheet]) -> None:
        if document.target is None:
            for piece in writing.pieces(sheets, self.form, str(document.file)):
                with tqdm.external_write_mode():
                    self.write(piece)
            return
        writing.save(sheets, document.target, self.form, str(document.file))
        if document.journal and not self.keeps_journals:
            document.journal.path.unlink(missing_ok=True)


def _open(document: Document, pages: Pages | None, dpi: int, settings: str) -> None:
    document.pages = list({page.number: page for page in open_pages(document.file, "", pages, dpi)}.values())
    if (target := document.target) and (target.is_file() or not target.exists()):
        make_folder(target.parent)
        key = blake3(f"{file_digest(document.file)} {settings}".encode()).hexdigest()[:32]
        document.journal = Journal(target.with_name(f".{target.stem}.pages.jsonl"), key)
