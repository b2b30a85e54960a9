"""A parsing job: many documents, a result for each, and a second run that does what is left."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ovgenai.batch.journal import Journal
from ovgenai.batch.results import ResultFile, input_digest, job_settings, result_key
from ovgenai.documents import doctags, writing
from ovgenai.documents.results import ParsedPage
from ovgenai.errors import DiskError, Error, InputError
from ovgenai.media.pages import Page, Pages, open_pages
from ovgenai.package.files import make_folder
from ovgenai.pipelines import internal
from ovgenai.pipelines.documents import DocumentPipeline, page_reader
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import package_for


@dataclass
class Document:
    file: Path
    result: ResultFile | None
    """The document's result file. Without one, its text goes to `ParseJob.write`."""
    pages: list[Page] = field(default_factory=list)
    left: set[int] = field(default_factory=set)
    """The numbers of the pages that the model has to read."""
    journal: Journal | None = None
    error: Error | None = None
    """Why the document has no result."""
    page_errors: list[Error] = field(default_factory=list)
    """An error for each page that could not be read."""
    cut_pages: int = 0
    """The number of pages whose end is missing from the result."""

    def open(self, pages: Pages | None, dpi: int, settings: str) -> None:
        chosen = open_pages(self.file, "", pages, dpi, defers_damage=True)
        self.pages = list({page.number: page for page in chosen}.values())
        numbers = [page.number for page in self.pages]
        self.left = set(numbers)
        if self.result is None or (self.result.path.exists() and not self.result.path.is_file()):
            return
        digest = input_digest(self.file)
        self.result.key = result_key(settings, digest, str(numbers))
        self.result.claim(self.file, digest)
        make_folder(self.result.path.parent)
        if digest:
            self.journal = Journal(self.result.path, result_key(settings, digest))
            with self.journal.opened():
                self.left = {number for number in numbers if number not in self.journal}

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Reports an error and lets the job go on, unless the disk is full, which would fail every document."""
        try:
            yield
        except DiskError:
            raise
        except Error as error:
            self.error = error
            tqdm.write(f"ovgenai: {error}", sys.stderr)


@dataclass
class ParseJob:
    documents: list[Document]
    form: str
    write: Callable[[str], object]
    on_page: Callable[[ParsedPage], object]
    keeps_journals: bool
    """Whether they outlive a finished document, so that it is skipped when the job is run again."""
    pipeline: DocumentPipeline | None = field(default=None, init=False)

    def run(self, model: Model, options: dict[str, Any], pages: Pages | None) -> None:
        """Afterwards each document tells what failed, which has also had its line on standard error."""
        for document in self.documents:  # first, so that a slip does not cost a download
            with document.report_errors():
                open_pages(document.file, "", pages, defers_damage=True)
        if not self._not_failed():
            return
        package = package_for(model, options)
        dpi = page_reader(package).dpi
        self.pipeline = DocumentPipeline(package, **options)
        settings = job_settings(package, options)
        for document in self._not_failed():
            with document.report_errors():
                document.open(pages, dpi, settings)
        self._parse(self.pipeline, self._not_failed())

    def _not_failed(self) -> list[Document]:
        return [document for document in self.documents if document.error is None]

    def _parse(self, pipeline: DocumentPipeline, documents: list[Document]) -> None:
        started: deque[Document] = deque()  # the document of each page that the model has, in order

        def pages_to_read() -> Iterator[Page]:
            for document in documents:
                for page in document.pages:
                    if page.number in document.left and document.error is None:
                        started.append(document)
                        yield page

        def next_outcome() -> ParsedPage | Error:
            outcome = next(outcomes)
            started.popleft()
            bar.update()
            return outcome

        total = sum(len(document.pages) for document in documents)
        done = total - sum(len(document.left) for document in documents)
        outcomes = internal.parse_pages(pipeline, pages_to_read())
        with closing(outcomes), tqdm(total=total, initial=done, unit="page", smoothing=0) as bar:
            for document in documents:
                with document.report_errors(), document.journal.opened() if document.journal else nullcontext():
                    self._save(document, self._sheets(document, next_outcome))
                while started and started[0] is document:
                    next_outcome()

    def _sheets(self, document: Document, next_outcome: Callable[[], ParsedPage | Error]) -> Iterator[writing.Sheet]:
        for source in document.pages:
            page = _page(document, source, next_outcome)
            if isinstance(page, Error):
                error = page if source.file in str(page) else type(page)(f"{source.name}: {page}")
                document.page_errors.append(error)
                if len(document.page_errors) == len(document.pages):
                    raise error
                tqdm.write(f"ovgenai: {error}", sys.stderr)
                yield _note_for_unread(source)
                continue
            document.cut_pages += bool(page.problem) and page.recovery is None
            with tqdm.external_write_mode():
                for warning in page.warnings:
                    print(f"ovgenai: warning: {warning}", file=sys.stderr)
                self.on_page(page)
            yield page._sheet

    def _save(self, document: Document, sheets: Iterator[writing.Sheet]) -> None:
        result = document.result
        if result is None:
            for piece in writing.pieces(sheets, self.form, str(document.file)):
                with tqdm.external_write_mode():
                    self.write(piece)
        elif self.keeps_journals and not document.left and result.is_done():
            deque(sheets, maxlen=0)  # its pages are still reported
        else:
            with result.writing(in_view=True) as output:
                writing.write(output, sheets, result.path, self.form, str(document.file))
                if document.page_errors:
                    result.key = ""
            if document.journal and not self.keeps_journals and not document.page_errors:
                document.journal.path.unlink(missing_ok=True)


def _page(document: Document, source: Page, next_outcome: Callable[[], ParsedPage | Error]) -> ParsedPage | Error:
    """A page's outcome, from the model, or from the journal."""
    journal = document.journal
    if source.number in document.left:
        outcome = next_outcome()
        if journal and isinstance(outcome, ParsedPage):
            journal.add(outcome.as_json())
        return outcome
    if journal is None or source.number not in journal:
        raise InputError(f"Another job has changed the journal of {document.file}. Run this one again.")
    return replace(ParsedPage(**journal.read(source.number), _source=source), file=source.file)


def _note_for_unread(source: Page) -> writing.Sheet:
    """A blank page that says why it is blank."""
    white = np.full((*source.size, 3), 255, np.uint8)
    blank = Page(source.name, source.size, lambda: white, source.file, source.number, source.points)
    return writing.Sheet(doctags.element(doctags.TEXT, None, f"[Page {source.number} could not be read.]"), blank)
