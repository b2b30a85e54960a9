"""A request's messages as a pipeline takes them: with bytes for all media, and within the server's limits."""

from collections.abc import Iterable
from typing import Any

from ovgenai.errors import InputError
from ovgenai.media.images import Picture
from ovgenai.media.pages import open_pages
from ovgenai.runtime.multimodal.budget import PlannedVisual
from ovgenai.runtime.tasks.generation.request import Request
from ovgenai.server import forms
from ovgenai.server.policy import Policy
from ovgenai.server.service import Service
from ovgenai.server.sources import Sources


class MessageReader:
    def __init__(self, service: Service) -> None:
        self._policy = service.policy
        self._sources = Sources(service)
        self.details: list[str | None] = []
        """What each of the media asked for."""
        self._count = 0

    def read(self, given: list[forms.Message]) -> list[dict[str, Any]]:
        return [self._message(message, f"messages[{index}]") for index, message in enumerate(given)]

    def _message(self, message: forms.Message, where: str) -> dict[str, Any]:
        if message.content is None and not (message.tool_calls or message.reasoning_content):
            raise InputError(f"{where} has no content. Give a string or a list of parts.")
        parts = message.content or ""
        parts = [forms.ContentPart(type="text", text=parts)] if isinstance(parts, str) else parts
        content = [self._part(part, f"{where}.content[{index}]") for index, part in enumerate(parts)]
        return message.model_dump(exclude={"content"}, exclude_none=True) | {"content": content}

    def _part(self, part: forms.ContentPart, where: str) -> dict[str, Any]:
        value = getattr(part, part.type)
        if value is None:
            raise InputError(f"{where} has no {part.type}. Add it.")
        if part.type in ("text", "refusal"):
            return {"type": "text", "text": value}
        if isinstance(value, forms.File):
            url = value.file_data
            if not url:
                raise InputError(
                    f"{where} has no file_data. Send the file there in place of file_id, or an upload as upload:ID."
                )
            if url.startswith("data:text/"):
                return {"type": "text", "text": self._sources.read(url, where).decode("utf-8-sig", "replace")}
            kind = "image"
            url = url if ":" in url[:8] else f"data:;base64,{url}"
        elif isinstance(value, forms.InputAudio):
            kind = "audio"
            url = f"data:;base64,{value.data}"
        else:
            kind = part.type.removesuffix("_url")
            url = getattr(value, "url", value)
        self.details.append(getattr(value, "detail", None))
        data = self._sources.read(url, where)
        self._count += len(open_pages(data, where)) if kind == "image" else 1
        check_count(self._count, self._policy)
        return {"type": kind, kind: data}


def check_media(request: Request, policy: Policy) -> None:
    """A planned prompt knows the media's sizes, and has decoded no picture."""
    planned = [item for item, _ in request.planned.media if isinstance(item, PlannedVisual)]
    check_sizes((item.visual for item in planned), policy)
    check_count(sum(item.frame_count for item in planned), policy)


def check_sizes(visuals: Iterable[Picture | Any], policy: Policy) -> None:
    for visual in visuals:
        if visual.size.height * visual.size.width > policy.max_megapixels * 10**6:
            limit = f"the limit is {policy.max_megapixels} megapixels"
            raise InputError(f"{visual.name} is {visual.size}; {limit}. Shrink it.")


def check_count(count: int, policy: Policy) -> None:
    if count > policy.max_frames:
        raise InputError(f"The request has more than {policy.max_frames} pictures, pages and frames. Split it.")
