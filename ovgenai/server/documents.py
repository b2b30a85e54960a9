"""/v1/parse, and /v1/preview, with which the page shows a file as the engine reads it."""

from collections.abc import Iterator
from contextlib import closing

from fastapi.responses import JSONResponse

from ovgenai.errors import Error
from ovgenai.media.markup import thumbnail_url
from ovgenai.media.pages import PDF_DPI, Page, open_pages
from ovgenai.package.manifest import GENERATION
from ovgenai.pipelines import internal
from ovgenai.server.bodies import Body
from ovgenai.server.messages import check_count, check_sizes
from ovgenai.server.service import Call
from ovgenai.server.sources import Sources
from ovgenai.server.work import DONE, EVENTS, Reply, Streamed, event

_PREVIEWED_PAGES = 6
_SIDE = 1100


class _Document(Body):
    file: str
    name: str = "The file"
    pages: str | None = None

    def open(self, call: Call, dpi: int = PDF_DPI) -> list[Page]:
        pages = open_pages(Sources(call.service).read(self.file, self.name), self.name, self.pages, dpi)
        check_count(len(pages), call.policy)
        check_sizes(pages, call.policy)
        return pages


def preview(call: Call) -> Reply:
    pages = call.read(_Document).open(call)
    return JSONResponse({"count": len(pages), "pictures": [_picture(page) for page in pages[:_PREVIEWED_PAGES]]})


def parse(call: Call) -> Reply:
    form = call.read(_Document)
    parser, dpi = internal.document_parser(call.pipeline(form.model, GENERATION))
    pages = form.open(call, dpi)

    def events() -> Iterator[bytes]:
        yield event({"count": len(pages)})
        with closing(internal.parse_pages(parser, pages, call.cancel)) as parsed:
            for page, result in zip(pages, parsed, strict=False):
                if call.cancel.is_set():
                    return
                markdown, warnings = (
                    ("", [str(result)]) if isinstance(result, Error) else (result.markdown, result.warnings)
                )
                yield event(
                    {"page": page.number, "markdown": markdown, "warnings": warnings, "picture": _picture(page)}
                )
        yield DONE

    return Streamed(EVENTS, events())


def _picture(page: Page) -> str:
    enough = (each for each in page.reductions() if max(each.size) >= _SIDE)
    return thumbnail_url(next(enough, page).load(), _SIDE)
