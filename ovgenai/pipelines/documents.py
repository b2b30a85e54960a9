"""PDFs, scans and office files to Markdown."""

import os
import threading
import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import Any

from blake3 import blake3

from ovgenai.documents import office
from ovgenai.documents.model import PageModel
from ovgenai.documents.reading import MODES, Mode, Outcome, read_pages
from ovgenai.documents.results import ParsedDocument, ParsedPage
from ovgenai.errors import Error, InputError, ModelError, check_choice, check_count
from ovgenai.families.processing.page_readers import PageReader
from ovgenai.families.registry import read_modalities
from ovgenai.media.images import ImageSource
from ovgenai.media.pages import PDF_DPI, Page, Pages, choose_pages, open_pages
from ovgenai.package.manifest import GENERATION, Package
from ovgenai.pipelines.closing import Closable
from ovgenai.pipelines.exporting import EXPORT_OPTIONS, Model
from ovgenai.pipelines.loading import keywords, package_for
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.results import DecodedResults
from ovgenai.runtime.tasks.generation.request import Request
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

PAGES_AT_ONCE = 4
_ENCODER_CACHE = 16 << 20
"""Room for the tiles that come again, such as margins and letterheads, and not for every page of a long job."""
_NOT_OF_LOADING = (*EXPORT_OPTIONS, "device", "progress", "scheduler_config", "generation_config", "draft_model")


def page_reader(package: Package) -> PageReader:
    modalities = read_modalities(package.folder) if package.task == GENERATION else None
    if not (modalities and modalities.page_reader):
        name = package.manifest.section("source").get("model", str)
        raise ModelError(
            f"{name} was not trained to transcribe pages. "
            "Use ibm-granite/granite-docling-258M, PaddleOCR-VL or GLM-OCR."
        )
    return modalities.page_reader


def token_counter(package: Callable[[], Package]) -> Callable[[str], int]:
    """Counts a text's tokens with a package's tokenizer, special ones included. It is opened at the first call."""
    tokenizer = cache(lambda: TextTokenizer(package().folder / "tokenizer.json"))
    extra = cache(lambda: len(tokenizer().encode("", add_special_tokens=True)))
    return lambda text: len(tokenizer().encode_plain([text])[0]) + extra()


def office_pages(content: bytes, name: str, kind: str, pages: Pages | None) -> list[ParsedPage]:
    """`pages` chooses among slides and worksheets. Any other document is its own only page."""
    blocks = office.read_office(content, name, kind)
    chosen = choose_pages(pages, max(blocks), name) if pages is not None and len(blocks) > 1 else blocks
    return [ParsedPage(name, number, blocks.get(number, [])) for number in chosen]


class _LazyModel:
    """Opens a model's package, and loads it, each when it is first needed."""

    def __init__(self, model: Model | Package | VLMPipeline, options: dict[str, Any]) -> None:
        self.lend: Callable[[], VLMPipeline] | None = None
        """Gives the pipeline, where another object owns it."""
        self._model = model
        self._options = options
        self._lock = threading.RLock()
        self.loaded = model if isinstance(model, VLMPipeline) else None

    def package(self) -> Package:
        with self._lock:
            if isinstance(self._model, VLMPipeline):
                return self._model._package
            self._model = package_for(self._model, self._options)
            return self._model

    def pipeline(self) -> VLMPipeline:
        with self._lock:
            self.loaded = self.loaded or (self.lend and self.lend())
            self.loaded = self.loaded or VLMPipeline(
                self.package(), **{"encoder_cache": _ENCODER_CACHE} | self._options
            )
            return self.loaded


class DocumentPipeline(Closable):
    """`DocumentPipeline(model, device)`, with `VLMPipeline`'s options. Safe to call from many threads.

    `mode` is "auto", "model" or "text". `pages_at_once` pages or regions are decoded in one batch, and
    `max_new_tokens` limits each.
    """

    def __init__(self, models_path: Model | Package | VLMPipeline, *arguments: Any, **options: Any) -> None:
        """A VLMPipeline in place of the model shares what it has loaded."""
        options = keywords(arguments, options)
        self._mode: Mode = options.pop("mode", "auto")
        self._pages_at_once = options.pop("pages_at_once", PAGES_AT_ONCE)
        self._most_tokens = options.pop("max_new_tokens", None)
        check_choice("mode", self._mode, MODES)
        check_count("pages_at_once", self._pages_at_once)
        if self._most_tokens is not None:
            check_count("max_new_tokens", self._most_tokens)
        if isinstance(models_path, VLMPipeline) and options:
            raise InputError(f"A pipeline that is loaded already takes no {', '.join(options)}. Leave that out.")
        of_loading = {name: value for name, value in options.items() if name not in _NOT_OF_LOADING}
        LoadOptions.from_keywords(options.get("device", "CPU"), of_loading)  # a slip is not to wait for a scan
        self._lazy = _LazyModel(models_path, options)
        self._count_tokens = token_counter(self._lazy.package)
        self._dpi = PDF_DPI if self._mode == "text" else page_reader(self._lazy.package()).dpi
        if self._mode == "model":
            self._lazy.pipeline()

    def parse(self, file: ImageSource, *, pages: Pages | None = None) -> ParsedDocument:
        """A PDF, a TIFF, a picture or an office file, as a path or in memory. `pages` is such as "1-3,7".

        A page that cannot be read raises once the others are done. The error's `document` has those.
        """
        name, content = _whole(file)
        digest = blake3(content).hexdigest() if isinstance(content, bytes) else ""
        document = ParsedDocument(name, [], digest, self._count_tokens)
        try:
            for page in self._stream(name, content, pages):
                document.pages.append(page)
        except Error as error:
            error.document = document  # type: ignore[attr-defined]
            raise
        return document

    __call__ = parse

    def stream(self, file: ImageSource, *, pages: Pages | None = None) -> Generator[ParsedPage, None, None]:
        """Each page as it is done. A page that is doubtful also gives a warning."""
        yield from self._stream(*_whole(file), pages)

    def get_profile(self) -> list[dict[str, Any]]:
        return self._lazy.loaded.get_profile() if self._lazy.loaded else []

    def _stream(self, name: str, content: ImageSource, pages: Pages | None) -> Generator[ParsedPage, None, None]:
        running = copy(self)  # it keeps the model, should this pipeline be closed meanwhile
        dpi = running._dpi
        if isinstance(content, bytes) and (kind := office.kind_of(name, content)):
            yield from office_pages(content, name, kind, pages)
            return
        errors: list[Error] = []
        for page in running._outcomes(open_pages(content, name, pages, dpi, defers_damage=True)):
            if isinstance(page, Error):
                errors.append(page)
                continue
            for warning in page.warnings:
                warnings.warn(warning, stacklevel=3)
            if page.finish_reason == "unread":
                errors.append(Error(page.warnings[0]))
            yield page
        if errors:
            more = f" {len(errors) - 1} more pages could not be read." if errors[1:] else ""
            raise type(errors[0])(f"{errors[0]}{more}") from errors[0]

    def _outcomes(
        self,
        pages: Iterable[Page],
        cancel: threading.Event | None = None,
        count: Callable[[DecodedResults], None] = lambda _: None,
    ) -> Generator[Outcome, None, None]:
        """In order. A page that fails gives its error. `count` gets each of the model's answers."""

        def load() -> PageModel:
            reader = page_reader(self._lazy.package())
            return PageModel(reader, self._lazy.pipeline()._encoding, partial(self._request, reader), count)

        def run(works: Iterable[Any]) -> Generator[Any, None, None]:
            return self._lazy.pipeline()._model.scheduler.map(works, cancel, at_once=self._pages_at_once)

        return read_pages(pages, self._mode, load, run)

    def _request(
        self, reader: PageReader, prompt: str, picture: EncodedImage, most: int | None = None, **options: Any
    ) -> Request:
        """`most` is a region's own limit of tokens."""
        vlm = self._lazy.pipeline()
        model = vlm._model
        limit = self._most_tokens or model.defaults.max_new_tokens
        own = {
            "do_sample": False,
            "stop_token_ids": {*model.defaults.stop_token_ids, model.tokenizer.text.token_id(reader.end)} - {None},
            "max_new_tokens": min(limit, most or limit),
        }
        return vlm._request(prompt, None, own | options | {"images": [picture]})


def _whole(file: ImageSource) -> tuple[str, ImageSource]:
    """A document's name, and its bytes in place of its path, so that a result does not need the file."""
    if not isinstance(file, str | os.PathLike):
        return "the document", file
    name = os.fspath(file)
    if office.kind_of(name):
        return name, office.read_file(Path(file))
    with suppress(OSError, ValueError):  # opening its pages will say why
        return name, Path(file).read_bytes()
    return name, file
