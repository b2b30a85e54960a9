"""Reads OpenAI-style messages, and binds the media of a call to the messages that they belong to."""

import base64
import binascii
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ovgenai.errors import InputError
from ovgenai.runtime.multimodal.attachments import Attachment, attach_audios, attach_images, attach_videos
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.tasks.generation.messages import Conversation, Message, Part
from ovgenai.runtime.text.history import ChatHistory

_KINDS = ("video", "image", "audio")


class _Gap(NamedTuple):
    """A media part that names no source."""

    kind: str


def read_history(history: ChatHistory, given: Sequence[Attachment], config: GenerationConfig) -> Conversation:
    """`given` fill the parts that name no source. Without such parts they go in front of the last user message."""
    if not history:
        raise InputError("There are no messages. Give at least one.")
    contents = [list(_content(message, f"messages[{index}]", config)) for index, message in enumerate(history)]
    bound = {kind: _bind(history, contents, kind, [item for item in given if item.kind == kind]) for kind in _KINDS}
    messages = []
    for index, (message, content) in enumerate(zip(history, contents, strict=True)):
        supply = {kind: iter(bound[kind][index]) for kind in _KINDS}
        parts = [next(supply[part.kind]) if isinstance(part, _Gap) else part for part in content]
        messages.append(Message.of(message, [*chain(*supply.values()), *parts]))
    history._media = [list(chain(*kinds)) for kinds in zip(*bound.values(), strict=True)]
    return Conversation(messages, history.get_tools(), history.get_extra_context())


def _bind(
    history: ChatHistory, contents: list[list[Part | _Gap]], kind: str, given: list[Attachment]
) -> list[list[Attachment]]:
    """Each message's attachments of one kind."""
    media = [[item for item in remembered if item.kind == kind] for remembered in history._media]
    gaps = [content.count(_Gap(kind)) for content in contents]
    last = max((index for index, message in enumerate(history) if message["role"] == "user"), default=len(media) - 1)
    if given:  # asking again replaces, and does not add to, what the earlier call bound
        fills_gaps = sum(gaps) == len(given)
        media = [[] if index == last or (gaps[index] and fills_gaps) else old for index, old in enumerate(media)]
    missing = [max(0, wanted - len(bound)) for wanted, bound in zip(gaps, media, strict=True)]
    if not any(missing):
        media[last] = given or media[last]
        return media
    if sum(missing) != len(given):
        raise InputError(
            f"The messages have {sum(missing)} {kind} parts without a source, but {len(given)} were given."
        )
    supply = iter(given)
    return [[*bound, *islice(supply, count)] for bound, count in zip(media, missing, strict=True)]


def _content(message: Mapping[str, Any], where: str, config: GenerationConfig) -> Iterator[Part | _Gap]:
    if not isinstance(message.get("role"), str):
        raise InputError(f"{where} has no role. Give user, assistant, system or tool.")
    content = message.get("content")
    if content is None and "tool_calls" not in message:
        raise InputError(f"{where} has no content. Give a string or a list of parts.")
    for index, part in enumerate(content if isinstance(content, list | tuple) else [content or ""]):
        kind = str(part.get("type")).removesuffix("_url") if isinstance(part, Mapping) else ""
        name = f"{where}.content[{index}]"
        if isinstance(part, str) or (kind == "text" and isinstance(part.get("text"), str)):
            yield part if isinstance(part, str) else part["text"]
        elif kind == "input_audio":
            yield from attach_audios([_inline_audio(part.get(kind), name)], config, name)
        elif kind not in _KINDS:
            raise InputError(f'{name} is not a part that ovgenai reads, such as {{"type": "text", "text": "..."}}.')
        elif not (sources := [part[key] for key in (kind, f"{kind}_url", "url", "path") if part.get(key) is not None]):
            yield _Gap(kind)
        elif kind == "image":
            yield from attach_images(resolved(sources[0], name), config, name)
        elif kind == "audio":
            yield from attach_audios([resolved(sources[0], name)], config, name)
        else:
            yield from attach_videos([resolved(sources[0], name)], [{"fps": part.get("fps")}], config, name)


def _inline_audio(audio: Any, where: str) -> bytes:
    """Its `format` is not needed: the bytes tell."""
    if not (isinstance(audio, Mapping) and isinstance(data := audio.get("data"), str)):
        raise InputError(f'{where} has no audio. Give "input_audio": {{"data": BASE64, "format": "wav"}}.')
    try:
        return base64.b64decode("".join(data.rpartition(";base64,")[2].split()), validate=True)
    except ValueError as error:
        raise InputError(f"The data of {where} is not base64 ({error}). Encode the file's bytes.") from None


def resolved(source: Any, where: str) -> Any:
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
