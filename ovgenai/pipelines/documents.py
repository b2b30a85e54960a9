"""PDFs, scans and pictures of pages to Markdown."""

import threading
import warnings
from collections.abc import Generator, Iterable
from copy import copy
from functools import partial
from typing import Any

from ovgenai.documents.markups import MARKUPS
from ovgenai.documents.reading import PageReading
from ovgenai.documents.results import ParsedDocument, ParsedPage
from ovgenai.errors import Error, InputError, ModelError, check_count
from ovgenai.families.processing.page_readers import PageReader
from ovgenai.families.registry import read_modalities
from ovgenai.media.images import ImageSource
from ovgenai.media.pages import Page, Pages, open_pages
from ovgenai.package.manifest import GENERATION, Package
from ovgenai.pipelines.closing import Closable
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, package_for
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.engine.scheduler import Work
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.tasks.generation.request import Request

PAGES_AT_ONCE = 4
_ENCODER_CACHE = 16 << 20
"""Room for the tiles that come again, such as margins and letterheads, and not for every page of a long job."""


def page_reader(package: Package) -> PageReader:
    modalities = read_modalities(package.folder) if package.task == GENERATION else None
    if not (modalities and modalities.page_reader):
        name = package.manifest.section("source").get("model", str)
        raise ModelError(
            f"{name} was not trained to transcribe pages. "
            "Use ibm-granite/granite-docling-258M, PaddleOCR-VL or GLM-OCR."
        )
    return modalities.page_reader


class DocumentPipeline(Closable):
    """`DocumentPipeline(model, device)`, with `VLMPipeline`'s options. Safe to call from many threads.

    `pages_at_once` pages are decoded in one batch, and `max_new_tokens` limits each.
    """

    def __init__(self, models_path: Model | Package | VLMPipeline, *arguments: Any, **options: Any) -> None:
        """A VLMPipeline in place of the model shares what it has loaded."""
        options = keywords(arguments, options)
        self._pages_at_once = options.pop("pages_at_once", PAGES_AT_ONCE)
        check_count("pages_at_once", self._pages_at_once)
        most = options.pop("max_new_tokens", None)
        if isinstance(models_path, VLMPipeline):
            if options:
                raise InputError(f"A pipeline that is loaded already takes no {', '.join(options)}. Leave that out.")
            self._reader = page_reader(models_path._package)
            self._vlm = models_path
        else:
            package = package_for(models_path, options)
            self._reader = page_reader(package)
            self._vlm = VLMPipeline(package, **{"encoder_cache": _ENCODER_CACHE} | options)
        model = self._vlm._model
        ends = {*model.defaults.stop_token_ids, model.tokenizer.text.token_id(self._reader.end)} - {None}
        self._options = {
            "do_sample": False,
            "stop_token_ids": ends,
            "max_new_tokens": model.defaults.max_new_tokens if most is None else most,
        }
        self._vlm._configure(None, dict(self._options))

    def parse(self, file: ImageSource, *, pages: Pages | None = None) -> ParsedDocument:
        """A PDF, a TIFF or a picture, as a path or in memory. `pages` is such as "1-3,7"."""
        parsed = list(self.stream(file, pages=pages))
        return ParsedDocument(parsed[0].file, parsed)

    __call__ = parse

    def stream(self, file: ImageSource, *, pages: Pages | None = None) -> Generator[ParsedPage, None, None]:
        """Each page as it is done. A page that is doubtful also gives a warning."""
        running = copy(self)  # it keeps the model, should this pipeline be closed meanwhile
        for page in running._outcomes(open_pages(file, "the document", pages, running._reader.dpi)):
            if isinstance(page, Error):
                raise page
            for warning in page.warnings:
                warnings.warn(warning, stacklevel=2)
            yield page

    def get_profile(self) -> list[dict[str, Any]]:
        return self._vlm.get_profile()

    def _outcomes(
        self, pages: Iterable[Page], cancel: threading.Event | None = None
    ) -> Generator[ParsedPage | Error, None, None]:
        """In order. A page that fails gives its error."""
        return self._vlm._model.scheduler.map(map(self._outcome, pages), cancel, at_once=self._pages_at_once)

    def _outcome(self, page: Page) -> Work[ParsedPage | Error]:
        reading = PageReading(page, MARKUPS[self._reader.markup])
        try:
            return (yield from reading.work(partial(self._vlm._encoding, detail="reference"), self._request))
        except Error as error:
            return error

    def _request(self, page: EncodedImage, **options: Any) -> Request:
        return self._vlm._request(self._reader.prompt, None, self._options | options | {"images": [page]})
