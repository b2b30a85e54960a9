"""What the caller said, as messages whose media stand where they belong."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.media.images import ImageSource, Picture, open_picture
from ovgenai.runtime.vision import EncodedImage

Visual: TypeAlias = Picture | EncodedImage
Part: TypeAlias = str | Visual
Images: TypeAlias = ImageSource | EncodedImage | Sequence[ImageSource | EncodedImage]

MAX_PICTURES = 4096


@dataclass(frozen=True)
class Message:
    role: str
    parts: list[Part]
    others: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the template, such as `tool_calls`."""


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    extra_context: Mapping[str, Any] = field(default_factory=dict)
    is_raw: bool = False
    """One message that is the whole prompt: no template is applied, and control tokens count."""

    @property
    def visuals(self) -> list[Visual]:
        return [part for message in self.messages for part in message.parts if not isinstance(part, str)]


def kept(visual: Visual) -> Visual:
    """As it is now, for later turns: by then its file or array may have changed."""
    if isinstance(visual, EncodedImage):
        return visual
    pixels = visual.load().copy()
    return replace(visual, load=lambda: pixels)


def open_visuals(images: Images | None, name: str = "images") -> list[Visual]:
    """One picture, a list of them, or a batch `[N, H, W, 3]`."""
    sources: list[Any] = []
    for source in [] if images is None else images if isinstance(images, list | tuple) else [images]:
        array = source.data if isinstance(source, ov.Tensor) else source
        sources += list(array) if isinstance(array, np.ndarray) and array.ndim == 4 and array.size else [source]
    if len(sources) > MAX_PICTURES:
        raise InputError(f"The request has {len(sources)} pictures; the limit is {MAX_PICTURES}. Split it.")
    return [
        source if isinstance(source, EncodedImage) else open_picture(source, f"{name}[{index}]")
        for index, source in enumerate(sources)
    ]


def place_media(prompt: str, visuals: Sequence[Visual], placeholder: str, earlier: int = 0) -> list[Part]:
    """Put the media where the prompt's tags are, or else in front. Without media, a tag is ordinary text.

    In a chat with `earlier` pictures, numbers may count on from those.
    """
    if not visuals:
        return [prompt]
    pieces = re.split(rf"(<ov_genai_image_[0-9]{{1,9}}>|<__media__>|{re.escape(placeholder) or '(?!)'})", prompt)
    texts, tags = pieces[::2], pieces[1::2]
    if not tags:
        return [*visuals, prompt]
    order = _tagged_order(tags, len(visuals), earlier)
    parts: list[Part] = [texts[0]]
    for index, text in zip(order, texts[1:], strict=True):
        parts += [visuals[index], text]
    return [part for part in parts if part != ""]


def _tagged_order(tags: list[str], count: int, earlier: int) -> list[int]:
    numbered = [int(match[1]) for tag in tags if (match := re.fullmatch(r"<ov_genai_image_(\d+)>", tag))]
    if not numbered:
        if len(tags) != count:
            raise InputError(f"The prompt has {len(tags)} {tags[0]} tags for {count} pictures. Give one tag for each.")
        return list(range(count))
    if len(numbered) != len(tags):
        raise InputError("The prompt mixes <ov_genai_image_N> with other media tags. Use one kind.")
    if min(numbered) == earlier:
        numbered = [number - earlier for number in numbered]
    if max(numbered) >= count:
        raise InputError(f"The prompt has <ov_genai_image_{max(numbered)}>, but {count} pictures. Tags count from 0.")
    if untagged := set(range(count)) - set(numbered):
        raise InputError(f"The prompt has no <ov_genai_image_{min(untagged)}>. Tag every picture, or none.")
    return numbered
