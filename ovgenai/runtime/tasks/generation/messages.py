"""Chat messages, with each attachment placed where its tag stands in the text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from ovgenai.errors import InputError
from ovgenai.runtime.multimodal.attachments import Attachment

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
        """From OpenAI's form. `parts` stand for a content that is no plain text."""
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
    """One message that is the whole prompt: no template is applied, and special tokens count."""

    def with_text(self, text: str) -> Self:
        """At the end of the last user message."""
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
        if not (ours := [attachment for attachment in media if attachment.kind == kind]):
            continue
        own_tag = own_tags.get(kind, "")
        own = _find(own_tag, prompt) if own_tag else []
        numbered = _find(shared_tag := f"<ov_genai_{kind}_{{}}>", prompt)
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
