"""A parsing job: many documents, a result for each, and a second run that does what is left."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ovgenai.batch.journal import Journal
from ovgenai.batch.results import ResultFile, input_digest, job_settings, result_key
from ovgenai.documents import office
from ovgenai.documents.blocks import Sheet
from ovgenai.documents.chunks import Chunking
from ovgenai.documents.results import ParsedPage, note
from ovgenai.documents.writing import Output
from ovgenai.errors import DiskError, Error, InputError
from ovgenai.media.pages import Page, Pages, open_pages
from ovgenai.package.files import make_folder
from ovgenai.pipelines import internal
from ovgenai.pipelines.documents import DocumentPipeline, office_pages, token_counter
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import package_for

_REVISION = 1
"""Raise it when the text layer's reading changes, so that journals of the modes `auto` and `text` are made again."""


@dataclass
class Document:
    file: Path
    result: ResultFile | None
    """The document's result file. Without one, its text goes to `ParseJob.write`."""
    digest: str = ""
    pages: list[Page] = field(default_factory=list)
    """An office file has none, and is read when its turn comes."""
    left: set[int] = field(default_factory=set)
    """The numbers of the pages that are yet to be read."""
    journal: Journal | None = None
    error: Error | None = None
    """Why the document has no result."""
    page_errors: list[Error] = field(default_factory=list)
    """An error for each page that could not be read."""
    cut_pages: int = 0
    """The number of pages whose end is missing from the result."""

    @property
    def office_kind(self) -> str | None:
        return office.kind_of(self.file.name)

    def open(self, pages: Pages | None, dpi: int, settings: str, form: str) -> None:
        """`settings` has all that decides a page's blocks, and `form` the rest that decides the result."""
        if not self.office_kind:
            chosen = open_pages(self.file, "", pages, dpi, defers_damage=True)
            self.pages = list({page.number: page for page in chosen}.values())
        numbers = [page.number for page in self.pages]
        self.left = set(numbers)
        self.digest = input_digest(self.file)
        if self.result is None or (self.result.path.exists() and not self.result.path.is_file()):
            return
        if self.result.path.exists() and self.file.exists() and self.result.path.samefile(self.file):
            raise InputError(f"The result of {self.file} would replace it. Choose another output.")
        self.result.key = result_key(settings + form, self.digest, str(pages if self.office_kind else numbers))
        self.result.claim(self.file, self.digest)
        make_folder(self.result.path.parent)
        if self.digest and self.pages:
            self.journal = Journal(self.result.path, result_key(settings, self.digest))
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
    output: Output
    """How each document is written, but for its own name and hash."""
    write: Callable[[str], object]
    on_page: Callable[[ParsedPage], object]
    keeps_journals: bool
    """Whether they outlive a finished document, so that it is skipped when the job is run again."""
    pipeline: DocumentPipeline | None = field(default=None, init=False)

    def run(self, model: Model, options: dict[str, Any], pages: Pages | None, embedder: Model | None = None) -> None:
        """Afterwards each document tells what failed, which has also had its line on standard error.

        Chunks are measured with the tokenizer of `embedder`, or else with the model's.
        """
        self._pages = pages
        for document in self.documents:  # first, so that a slip does not cost a download
            with document.report_errors():
                if not document.office_kind:
                    open_pages(document.file, "", pages, defers_damage=True)
                elif not document.file.is_file():
                    office.read_file(document.file)
        if not self._not_failed():
            return
        mode = options.get("mode", "auto")
        package = None if mode == "text" else package_for(model, options)
        self.pipeline = DocumentPipeline(package or model, **options)
        named = {name: value for name, value in options.items() if name != "mode"}
        settings = (job_settings(package, named) if package else "") + (
            "" if mode == "model" else f" {mode} {_REVISION}"
        )
        form = " page marks" if self.output.page_marks else ""
        if self.output.form == "chunks":
            counting = package_for(embedder, {}) if embedder else package or package_for(model, options)
            chunking = Chunking(self.output.chunking.max_tokens, token_counter(lambda: counting))
            self.output = replace(self.output, chunking=chunking)
            form = f" {chunking.max_tokens} tokens of {counting.fingerprint}"
        for document in self._not_failed():
            with document.report_errors():
                document.open(pages, internal.drawing_dpi(self.pipeline), settings, form)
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

        total = sum(len(document.pages) or 1 for document in documents)
        done = sum(len(document.pages) - len(document.left) for document in documents)
        outcomes = internal.parse_pages(pipeline, pages_to_read())
        with closing(outcomes), tqdm(total=total, initial=done, unit="page", smoothing=0) as bar:
            for document in documents:
                with document.report_errors(), document.journal.opened() if document.journal else nullcontext():
                    self._save(document, self._sheets(document, next_outcome))
                bar.update(not document.pages)
                while started and started[0] is document:
                    next_outcome()

    def _sheets(self, document: Document, next_outcome: Callable[[], ParsedPage | Error]) -> Iterator[Sheet]:
        if kind := document.office_kind:
            for part in office_pages(office.read_file(document.file), str(document.file), kind, self._pages):
                self.on_page(part)
                yield part._sheet
        for source in document.pages:
            page = _page(document, source, next_outcome)
            if isinstance(page, Error):
                error = page if source.file in str(page) else type(page)(f"{source.name}: {page}")
                document.page_errors.append(error)
                if len(document.page_errors) == len(document.pages):
                    raise error
                tqdm.write(f"ovgenai: {error}", sys.stderr)
                yield Sheet(source.number, source.points, (note(f"[Page {source.number} could not be read.]"),))
                continue
            document.cut_pages += bool(page.problem) and page.recovery is None
            with tqdm.external_write_mode():
                for warning in page.warnings:
                    print(f"ovgenai: warning: {warning}", file=sys.stderr)
                self.on_page(page)
            yield page._sheet

    def _save(self, document: Document, sheets: Iterator[Sheet]) -> None:
        result = document.result
        output = replace(self.output, file=str(document.file), digest=document.digest)
        if result is None:
            for piece in output.pieces(sheets):
                with tqdm.external_write_mode():
                    self.write(piece)
        elif self.keeps_journals and not document.left and result.is_done():
            deque(sheets if document.pages else (), maxlen=0)  # its pages are still reported
        else:
            with result.writing(in_view=True) as file:
                output.write(file, sheets, result.path)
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
            journal.add(outcome._stored())
        return outcome
    if journal is None or source.number not in journal:
        raise InputError(f"Another job has changed the journal of {document.file}. Run this one again.")
    return ParsedPage._restored(journal.read(source.number), source)
