"""A parsing job: many documents, a result for each, and a second run that does what is left."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, islice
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

_OF_SPEED = ("threads", "pages_at_once")
"""A job may resume with other values of these options."""


@dataclass
class Document:
    file: Path
    target: Path | None
    """Without one, its result goes to `ParseJob.write`."""
    pages: list[Page] = field(default_factory=list)
    journal: Journal | None = None
    has_failed: bool = False

    def open(self, pages: Pages | None, dpi: int, settings: str) -> None:
        self.pages = list({page.number: page for page in open_pages(self.file, "", pages, dpi)}.values())
        if (target := self.target) and (target.is_file() or not target.exists()):
            make_folder(target.parent)
            key = blake3(f"{file_digest(self.file)} {settings}".encode()).hexdigest()[:32]
            self.journal = Journal(target.with_name(f".{target.stem}.pages.jsonl"), key)

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.has_failed = True
            tqdm.write(f"ovgenai: {error}", sys.stderr)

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
    pipeline: DocumentPipeline | None = field(default=None, init=False)

    def run(self, model: Model, options: dict[str, Any], pages: Pages | None) -> int:
        """Returns how many documents failed. Each has had its line on standard error."""
        for document in self.documents:  # first, so that a slip does not cost a download
            with document.failing_alone():
                open_pages(document.file, "", pages)
        if self._sound():
            package = package_for(model, options)
            dpi, self.pipeline = page_reader(package).dpi, DocumentPipeline(package, **options)
            settings = ascii(
                (package.whole_fingerprint(), sorted(it for it in options.items() if it[0] not in _OF_SPEED))
            )
            for document in self._sound():
                with document.failing_alone():
                    document.open(pages, dpi, settings)
            self._parse(self.pipeline, self._sound())
        return len(self.documents) - len(self._sound())

    def _sound(self) -> list[Document]:
        return [document for document in self.documents if not document.has_failed]

    def _parse(self, pipeline: DocumentPipeline, documents: list[Document]) -> None:
        left = [[page for page in document.pages if not document.is_done(page)] for document in documents]
        total, outcomes = sum(len(each.pages) for each in documents), internal.parse_pages(pipeline, chain(*left))
        with closing(outcomes), tqdm(total=total, initial=total - sum(map(len, left)), unit="page", smoothing=0) as bar:
            for document, pages in zip(documents, left, strict=True):
                own = islice(outcomes, len(pages))
                with document.failing_alone():
                    self._save(document, self._sheets(document, own, bar))
                bar.update(sum(1 for _ in own))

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
        with document.journal.locked() if document.journal else nullcontext():
            writing.save(sheets, document.target, self.form, str(document.file), in_view=True)
            if document.journal and not self.keeps_journals:
                document.journal.path.unlink(missing_ok=True)
