"""Reads OpenAI-style messages, and binds the media of a call to the messages that they belong to."""

import base64
import binascii
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ovgenai.errors import InputError
from ovgenai.runtime.history import ChatHistory
from ovgenai.runtime.messages import Conversation, Message, Part, Visual, kept, open_visuals

_SOURCE_KEYS = ("image", "image_url", "url", "path")


def read_history(history: ChatHistory, visuals: Sequence[Visual], *, remember: bool) -> Conversation:
    """`visuals` fill the parts that name no source. Without such parts they go in front of the last user message."""
    if not history:
        raise InputError("There are no messages. Give at least one.")
    contents = [list(_content(message, f"messages[{index}]")) for index, message in enumerate(history)]
    media = _bind(history, [content.count(None) for content in contents], [kept(v) if remember else v for v in visuals])
    messages = []
    for message, content, bound in zip(history, contents, media, strict=True):
        supply = iter(bound)
        parts = [next(supply) if part is None else part for part in content]
        others = {key: value for key, value in message.items() if key not in ("role", "content")}
        messages.append(Message(message["role"], [*supply, *parts], others))
    history._media = media
    return Conversation(messages, history.get_tools(), history.get_extra_context())


def _bind(history: ChatHistory, gaps: list[int], visuals: list[Visual]) -> list[list[Visual]]:
    media = list(history._media)
    last = max((index for index, message in enumerate(history) if message["role"] == "user"), default=len(media) - 1)
    if visuals:  # asking again replaces, and does not add to, what the earlier call bound
        media = [
            [] if index == last or (gaps[index] and sum(gaps) == len(visuals)) else old
            for index, old in enumerate(media)
        ]
    missing = [max(0, wanted - len(bound)) for wanted, bound in zip(gaps, media, strict=True)]
    if not any(missing):
        media[last] = visuals or media[last]
        return media
    if sum(missing) != len(visuals):
        raise InputError(
            f"The messages have {sum(missing)} media parts without a source, but {len(visuals)} were given."
        )
    supply = iter(visuals)
    return [[*bound, *(next(supply) for _ in range(count))] for bound, count in zip(media, missing, strict=True)]


def _content(message: Mapping[str, Any], where: str) -> Iterator[Part | None]:
    """None stands for a media part without a source."""
    if not isinstance(message.get("role"), str):
        raise InputError(f"{where} has no role. Give user, assistant, system or tool.")
    content = message.get("content")
    if content is None and "tool_calls" not in message:
        raise InputError(f"{where} has no content. Give a string or a list of parts.")
    for index, part in enumerate(content if isinstance(content, list | tuple) else [content or ""]):
        kind = part.get("type") if isinstance(part, Mapping) else None
        if isinstance(part, str) or (kind == "text" and isinstance(part.get("text"), str)):
            yield part if isinstance(part, str) else part["text"]
        elif kind in ("image", "image_url"):
            source = next((part[key] for key in _SOURCE_KEYS if part.get(key) is not None), None)
            name = f"{where}.content[{index}]"
            yield from [None] if source is None else open_visuals(_resolved(source, name), name)
        else:
            raise InputError(
                f'{where}.content[{index}] is not a part that ovgenai reads, such as {{"type": "text", "text": "..."}}.'
            )


def _resolved(source: Any, where: str) -> Any:
    """A data URL's bytes or a file URL's path. Nothing is ever downloaded."""
    source = source.get("url", "") if isinstance(source, Mapping) else source
    if isinstance(source, str) and source.startswith("data:"):
        try:
            return base64.b64decode(source.partition(";base64,")[2])
        except (binascii.Error, ValueError) as error:
            raise InputError(f"{where} is not a base64 data URL: {error}.") from None
    if isinstance(source, str) and source.startswith("file:///"):
        return url2pathname(urlsplit(source).path)
    return source
