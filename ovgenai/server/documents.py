"""/v1/parse, and /v1/preview, with which the page shows a file as the engine reads it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse

from ovgenai.documents import office
from ovgenai.documents.reading import Mode
from ovgenai.documents.results import ParsedDocument, ParsedPage, note
from ovgenai.errors import Error, InputError
from ovgenai.media.markup import thumbnail_url
from ovgenai.media.pages import PDF_DPI, Page, Pages, open_pages
from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines import internal
from ovgenai.pipelines.documents import office_pages
from ovgenai.runtime.request.cancellation import check_cancelled
from ovgenai.server.bodies import FILE_NAME, Body, read_form
from ovgenai.server.messages import check_count, check_sizes
from ovgenai.server.service import Call
from ovgenai.server.sources import Sources
from ovgenai.server.work import DONE, EVENTS, Reply, Streamed, event

_PREVIEWED_PAGES = 6
_SIDE = 1100


class _Document(Body):
    file: str | bytes
    name: str | None = None
    filename: str | None = None
    pages: str | None = None

    @property
    def title(self) -> str:
        return (self.name or self.filename or "The file")[:255]

    def content(self, call: Call) -> bytes:
        return self.file if isinstance(self.file, bytes) else Sources(call.service).read(self.file, self.title)


class _Parsing(_Document):
    mode: Mode = "auto"
    stream: bool | None = None
    """By default a JSON body gets events, and an upload one JSON object."""
    parts: bool = False
    """For the page: the Markdown in parts by source, and each formula's MathML."""


class Parsing:
    """A document that is checked against the server's limits, and ready to be read."""

    def __init__(
        self, call: Call, model: str | None, mode: Mode, content: bytes, name: str, pages: Pages | None
    ) -> None:
        self._call = call
        served = call.served(model or call.service.models.first_parser(call.cancel), GENERATION)
        assert served.package is not None
        self._parser = internal.borrowing_parser(
            served.package,
            lambda: call.pipeline(served.name, GENERATION),
            mode,
            max_new_tokens=call.policy.max_tokens,
            pages_at_once=1,  # a request has one of the places of --max-running
        )
        self.dpi = internal.drawing_dpi(self._parser)
        kind = office.kind_of(name, content)
        self._stored = office_pages(content, name, kind, pages) if kind else []
        self._pages = [] if kind else _open(call, content, name, pages, self.dpi)
        self.count = len(self._stored) + len(self._pages)
        check_count(self.count, call.policy)

    def __iter__(self) -> Iterator[tuple[ParsedPage, Error | None]]:
        """Each page, with its error if it could not be read. It then has a note and nothing else."""
        call = self._call
        with closing(internal.parse_pages(self._parser, self._pages, call.cancel, call.count)) as outcomes:
            for page, outcome in zip(
                [*self._pages, *[None] * len(self._stored)], self._stored or outcomes, strict=False
            ):
                check_cancelled(call.cancel)
                if isinstance(outcome, Error):
                    assert page is not None
                    yield (
                        ParsedPage(
                            page.file, page.number, [note(f"[Page {page.number} could not be read.]")], _source=page
                        ),
                        outcome,
                    )
                else:
                    has_model = any(block.source == "model" for block in outcome.blocks)
                    call.service.pages.labels(call.model_name, "model" if has_model else "text_layer").inc()
                    yield outcome, None

    def whole(self) -> list[tuple[ParsedPage, Error | None]]:
        """Raises if no page could be read."""
        pages = list(self)
        if pages and all(error for _, error in pages):
            raise pages[0][1] or Error()
        return pages


def _open(call: Call, content: bytes, name: str, pages: Pages | None, dpi: int = PDF_DPI) -> list[Page]:
    opened = open_pages(content, name, pages, dpi, defers_damage=True)
    check_count(len(opened), call.policy)
    check_sizes(opened, call.policy)
    return opened


async def read_body(request: Request) -> bytes | dict[str, Any]:
    """JSON, a form with the field `file`, or the file itself with the other fields in the query."""
    kind = request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/"):
        return dict(request.query_params) | await read_form(request)
    body = await request.body()
    is_json = "json" in kind or body.lstrip().startswith(b"{")
    return body if is_json else {FILE_NAME: None} | dict(request.query_params) | {"file": body}


def preview(call: Call) -> Reply:
    form = call.read(_Document)
    pages = _open(call, form.content(call), form.title, form.pages)
    return JSONResponse({"count": len(pages), "pictures": [_picture(page) for page in pages[:_PREVIEWED_PAGES]]})


def parse(call: Call) -> Reply:
    form = call.read(_Parsing)
    parsing = Parsing(call, form.model, form.mode, form.content(call), form.title, form.pages)
    if not (isinstance(call.body, bytes) if form.stream is None else form.stream):
        pages = parsing.whole()
        markdown = ParsedDocument(form.title, [page for page, _ in pages]).markdown
        return JSONResponse({**call.identity, "markdown": markdown, "pages": [_report(*each) for each in pages]})

    def events() -> Iterator[bytes]:
        yield event({"count": parsing.count})
        for page, error in parsing:
            is_damaged = isinstance(error, InputError) and form.mode != "text"
            picture = _picture(page._source) if page._source and not is_damaged else None
            yield event(
                _report(page, error) | {"picture": picture} | (_parts(page) if form.parts and not error else {})
            )
        yield DONE

    return Streamed(EVENTS, events())


def _report(page: ParsedPage, error: Error | None) -> dict[str, Any]:
    return {
        "page": page.page,
        "size": page.size,
        "markdown": "" if error else page.markdown,
        "warnings": [str(error)] if error else page.warnings,
        "failed": bool(error or (page.problem and not page.recovery)),
        "blocks": [] if error else [block.summary() for block in page.blocks],
    }


def _parts(page: ParsedPage) -> dict[str, Any]:
    from ovgenai.documents.docling import formulas_in_mathml

    parts = [
        {"source": source, "markdown": replace(page, blocks=list(blocks), finish_reason="stop").markdown}
        for source, blocks in groupby(page.blocks, lambda block: block.source)
    ]
    return {"parts": [part for part in parts if part["markdown"]], "formulas": formulas_in_mathml(page.blocks)}


def _picture(page: Page) -> str:
    enough = (each for each in page.reductions() if max(each.size) >= _SIDE)
    return thumbnail_url(next(enough, page).load(), _SIDE)
