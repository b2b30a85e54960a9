"""What the server, the commands and the jobs need of a pipeline beyond its public methods.

They read a pipeline's private members through this module alone. Its functions may change with any release.
"""

import copy
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any, Protocol, TypeVar

from ovgenai.documents.reading import Mode
from ovgenai.documents.results import ParsedPage
from ovgenai.errors import Error
from ovgenai.media.pages import Page
from ovgenai.package.manifest import Package
from ovgenai.pipelines.base import Messages, Pipeline
from ovgenai.pipelines.documents import DocumentPipeline
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.engine.scheduler import Scheduler
from ovgenai.runtime.request.adapters import AdapterConfig
from ovgenai.runtime.request.results import DecodedResults
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.tasks.generation.request import Request
from ovgenai.runtime.text.chat_tokenizer import ChatTokenizer

Scorer = TypeVar("Scorer")


class _Scoring(Protocol[Scorer]):
    _scorer: Scorer


def task_of(pipeline: object) -> str | None:
    return getattr(pipeline, "_task", None)


def package_of(pipeline: object) -> Package | None:
    return getattr(pipeline, "_package", None)


def new_request(pipeline: Pipeline, prompt: str | Messages | PlannedPrompt, options: dict[str, Any]) -> Request:
    """A request that is checked and planned, but not begun."""
    return pipeline._request(prompt, None, options)


def chat_tokenizer(pipeline: Pipeline) -> ChatTokenizer:
    return pipeline._model.tokenizer


def scheduler_of(pipeline: Pipeline) -> Scheduler:
    return pipeline._model.scheduler


def scorer(pipeline: _Scoring[Scorer]) -> Scorer:
    """The Embedder, Reranker, Clm or Kev that does the pipeline's work. Each has `respond`, for a JSON request."""
    return pipeline._scorer


def borrowing_parser(package: Package, lend: Callable[[], VLMPipeline], mode: Mode, **options: Any) -> DocumentPipeline:
    """A DocumentPipeline that calls `lend` when it first needs the package's model."""
    parser = DocumentPipeline(package, **options)
    parser._mode = mode
    parser._lazy.lend = lend
    return parser


def drawing_dpi(pipeline: DocumentPipeline) -> int:
    return pipeline._dpi


def parse_pages(
    pipeline: DocumentPipeline,
    pages: Iterable[Page],
    cancel: threading.Event | None = None,
    count: Callable[[DecodedResults], None] = lambda _: None,
) -> Generator[ParsedPage | Error, None, None]:
    """Of any documents, in order. A page that fails gives its error, and the others go on."""
    return pipeline._outcomes(pages, cancel, count)


def with_adapters(pipeline: Pipeline, adapters: AdapterConfig) -> Pipeline:
    """A pipeline on the same model, whose requests have these adapters."""
    view = copy.copy(pipeline)
    view._defaults = copy.copy(pipeline._defaults)
    view._defaults.adapters = adapters
    return view
