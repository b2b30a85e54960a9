"""Chat messages: reads OpenAI's form of them, and places each attachment where its tag stands in the text."""

import base64
import binascii
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple, Self, TypeAlias
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ovgenai.errors import InputError
from ovgenai.runtime.multimodal.attachments import Attachment, attach_audios, attach_images, attach_videos
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.text.history import ChatHistory

Part: TypeAlias = str | Attachment

_ANY_MEDIA = "<__media__>"


@dataclass(frozen=True)
class Message:
    role: str
    parts: list[Part]
    others: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the template, such as `tool_calls`."""

    @classmethod
    def of(cls, message: Mapping[str, Any], parts: list[Part] | None = None) -> Self:
        """Reads a message from OpenAI's form. `parts` stand for a content that is no plain text."""
        others = {key: value for key, value in message.items() if key not in ("role", "content")}
        return cls(message["role"], [message["content"]] if parts is None else parts, others)

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    extra_context: Mapping[str, Any] = field(default_factory=dict)
    is_raw: bool = False
    """Whether one message is the whole prompt: no template is applied, and special tokens count."""
    as_parts: bool = False
    """Whether the template gets a list of parts even for a message of text alone."""

    def with_text(self, text: str) -> Self:
        """The conversation with `text` at the end of the last user message."""
        messages = list(self.messages)
        last = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
        *parts, end = messages[last].parts or [""]
        ending = [end + text] if isinstance(end, str) else [end, text]
        messages[last] = replace(messages[last], parts=[*parts, *ending])
        return replace(self, messages=messages)


def place_media(
    prompt: str, media: Sequence[Attachment], own_tags: Mapping[str, str], earlier: Sequence[Message]
) -> list[Part]:
    """Put the media where the prompt's tags are, or else in front. Without media of its kind, a tag is ordinary text.

    `own_tags` are the family's, by kind. In a chat, numbered tags may count on from the `earlier` messages' media.
    """
    placed: list[tuple[re.Match[str], Attachment]] = []
    if media and (tags := list(re.finditer(_ANY_MEDIA, prompt))):
        placed = _in_order(tags, media, "media")
    for kind, noun in (("image", "pictures"), ("video", "videos"), ("audio", "recordings")):
        ours = [attachment for attachment in media if attachment.kind == kind]
        if not ours:
            continue
        own_tag = own_tags.get(kind, "")
        own = _find(own_tag, prompt) if own_tag else []
        shared_tag = f"<ov_genai_{kind}_{{}}>"
        numbered = _find(shared_tag, prompt)
        if bool(own) + bool(numbered) + (_ANY_MEDIA in prompt) > 1:
            raise InputError(f"The prompt mixes several kinds of tag for its {noun}. Use one kind.")
        before = sum(attachment.kind == kind for message in earlier for attachment in message.attachments)
        if numbered:
            placed += _by_number(numbered, ours, noun, shared_tag, 0, before)
        elif own:
            placed += _by_number(own, ours, noun, own_tag, 1, before) if "{}" in own_tag else _in_order(own, ours, noun)
    tagged = {attachment for _, attachment in placed}
    parts: list[Part] = [attachment for attachment in media if attachment not in tagged]
    end = 0
    for tag, attachment in sorted(placed, key=lambda pair: pair[0].start()):
        parts += [prompt[end : tag.start()], attachment]
        end = tag.end()
    return [part for part in [*parts, prompt[end:]] if part != ""] or [""]


def _find(tag: str, prompt: str) -> list[re.Match[str]]:
    return list(re.finditer("([0-9]{1,9})".join(map(re.escape, tag.split("{}"))), prompt))


def _in_order(
    tags: list[re.Match[str]], media: Sequence[Attachment], noun: str
) -> list[tuple[re.Match[str], Attachment]]:
    if len(tags) != len(media):
        raise InputError(
            f"The prompt has {len(tags)} {tags[0][0]} tags for {len(media)} {noun}. Give one tag for each."
        )
    return list(zip(tags, media, strict=True))


def _by_number(
    tags: list[re.Match[str]], media: list[Attachment], noun: str, form: str, start: int, before: int
) -> list[tuple[re.Match[str], Attachment]]:
    numbers = [int(tag[1]) for tag in tags]
    first = start + (before if min(numbers) == start + before else 0)
    if strays := set(numbers) - set(range(first, first + len(media))):
        raise InputError(
            f"The prompt has {form.format(max(strays))}, but {len(media)} {noun}. Tags count from {start}."
        )
    if untagged := set(range(first, first + len(media))) - set(numbers):
        raise InputError(f"The prompt has no {form.format(min(untagged))}. Tag all {noun}, or none.")
    return [(tag, media[number - first]) for tag, number in zip(tags, numbers, strict=True)]


_KINDS = ("video", "image", "audio")


class _Gap(NamedTuple):
    """A media part that names no source."""

    kind: str


def read_history(history: ChatHistory, given: Sequence[Attachment], config: GenerationConfig) -> Conversation:
    """Reads a chat history.

    `given` fill the parts that name no source. Without such parts they go in front of the last user message.
    """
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
    """The bytes of an `input_audio` part. Its `format` is not needed: the bytes tell."""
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
