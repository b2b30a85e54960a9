"""Mistral's /v1/ocr."""

import re
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Literal

from fastapi.responses import JSONResponse
from pydantic import Field

from ovgenai.documents.blocks import Block
from ovgenai.documents.reading import Mode
from ovgenai.documents.results import ParsedPage
from ovgenai.errors import InputError
from ovgenai.server.bodies import Body, Items, refused
from ovgenai.server.documents import Parsing
from ovgenai.server.files import SCHEME
from ovgenai.server.service import Call
from ovgenai.server.sources import Sources
from ovgenai.server.work import Reply

_PLACEHOLDER = "<!-- image -->"


class _ImageUrl(Body):
    url: str


class _Document(Body):
    type: Literal["document_url", "image_url", "file"] | None = None
    document_url: str | None = None
    document_name: str | None = None
    image_url: str | _ImageUrl | None = None
    file_id: str | None = None

    @property
    def url(self) -> str:
        picture = self.image_url.url if isinstance(self.image_url, _ImageUrl) else self.image_url
        url = self.document_url or picture or (self.file_id and SCHEME + self.file_id)
        if not url:
            raise InputError("document has no document_url, image_url or file_id. Add one.")
        return url


class _Ocr(Body):
    IGNORED = ("id", "include_blocks")
    REFUSED = refused(
        "bbox_annotation_format",
        "document_annotation_format",
        "document_annotation_prompt",
        "confidence_scores_granularity",
        "table_format",
    )

    document: _Document
    pages: Items[int] | str | None = None
    """Counted from 0."""
    include_image_base64: bool = False
    image_limit: int | None = Field(None, ge=0)
    image_min_size: int = Field(0, ge=0)
    extract_header: bool = False
    extract_footer: bool = False
    mode: Mode = "auto"
    """ovgenai's own."""


def create(call: Call) -> Reply:
    form = call.read(_Ocr)
    url = form.document.url
    content = Sources(call.service).read(url, "document")
    uploaded = call.service.uploads.get(url, "document").name if url.startswith(SCHEME) else ""
    name = (form.document.document_name or uploaded or "The document")[:255]
    is_mistrals = (form.model or "").startswith("mistral-ocr") and not call.service.models.named(form.model or "")
    parsing = Parsing(call, None if is_mistrals else form.model, form.mode, content, name, _from_one(form.pages))
    pages = []
    figures = 0
    for page, _ in parsing.whole():
        pages.append(_page(page, form, parsing.dpi, figures))
        figures += len(pages[-1]["images"])
    usage = {"pages_processed": len(pages), "doc_size_bytes": len(content)}
    return JSONResponse({"pages": pages, **call.identity, "usage_info": usage, "document_annotation": None})


def _from_one(pages: list[int] | str | None) -> str | None:
    text = ",".join(map(str, pages)) if isinstance(pages, list) else pages
    return re.sub(r"\d{1,9}", lambda number: str(int(number[0]) + 1), text) if text else None


def _page(page: ParsedPage, form: _Ocr, dpi: int, earlier_figures: int) -> dict[str, Any]:
    from ovgenai.documents.docling import data_url

    height, width = page._source.size if page._source else (0, 0)
    images: list[dict[str, Any]] = []
    blocks = []
    for block in page.blocks:
        if block.label != "picture":
            blocks.append(block)
            continue
        corners = [round(side) for side in block.box.scaled(width, height)] if block.box and width else None
        is_large = not corners or min(corners[2] - corners[0], corners[3] - corners[1]) >= form.image_min_size
        number = earlier_figures + len(images)
        if block.picture and is_large and (form.image_limit is None or number < form.image_limit):
            names = ("top_left_x", "top_left_y", "bottom_right_x", "bottom_right_y")
            pixels = data_url(block.picture) if form.include_image_base64 else None
            images.append(
                {
                    "id": f"img-{number}.png",
                    **dict(zip_longest(names, corners or ())),
                    "image_base64": pixels,
                }
            )
            blocks.append(block)
        elif block.runs or block.cells:
            blocks.append(replace(block, label="table" if block.cells else "text"))
    markdown = replace(page, blocks=blocks).markdown.rstrip("\n")
    for image in images:
        markdown = markdown.replace(_PLACEHOLDER, f"![{image['id']}]({image['id']})", 1)
    return {
        "index": page.page - 1,
        "markdown": markdown,
        "images": images,
        "dimensions": {"dpi": dpi, "height": height, "width": width} if width else None,
        "hyperlinks": list(
            dict.fromkeys(run.safe_link for block in page.blocks for run in block.runs if run.safe_link)
        ),
        "header": _furniture(page.blocks, "page_header") if form.extract_header else None,
        "footer": _furniture(page.blocks, "page_footer") if form.extract_footer else None,
    }


def _furniture(blocks: list[Block], label: str) -> str | None:
    return "\n".join(block.text for block in blocks if block.label == label) or None
