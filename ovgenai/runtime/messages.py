"""What the caller said, as messages whose media stand where they belong."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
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


def open_visuals(images: Images | None) -> list[Visual]:
    """One picture, a list of them, or a batch `[N, H, W, 3]`."""
    sources: list[Any] = []
    for source in [] if images is None else images if isinstance(images, list | tuple) else [images]:
        array = source.data if isinstance(source, ov.Tensor) else source
        sources += list(array) if isinstance(array, np.ndarray) and array.ndim == 4 and array.size else [source]
    if len(sources) > MAX_PICTURES:
        raise InputError(f"The request has {len(sources)} pictures; the limit is {MAX_PICTURES}. Split it.")
    return [
        source if isinstance(source, EncodedImage) else open_picture(source, f"images[{index}]")
        for index, source in enumerate(sources)
    ]


def place_media(prompt: str, visuals: Sequence[Visual], placeholder: str) -> list[Part]:
    """Put the media where the prompt's tags are, or else in front. Without media, a tag is ordinary text."""
    if not visuals:
        return [prompt]
    pieces = re.split(rf"(<ov_genai_image_[0-9]{{1,9}}>|<__media__>|{re.escape(placeholder)})", prompt)
    texts, tags = pieces[::2], pieces[1::2]
    if not tags:
        return [*visuals, prompt]
    order = _tagged_order(tags, len(visuals))
    parts: list[Part] = [texts[0]]
    for index, text in zip(order, texts[1:], strict=True):
        parts += [visuals[index], text]
    return [part for part in parts if part != ""]


def _tagged_order(tags: list[str], count: int) -> list[int]:
    numbered = [int(match[1]) for tag in tags if (match := re.fullmatch(r"<ov_genai_image_(\d+)>", tag))]
    if not numbered:
        if len(tags) != count:
            raise InputError(f"The prompt has {len(tags)} {tags[0]} tags for {count} pictures. Give one tag for each.")
        return list(range(count))
    if len(numbered) != len(tags):
        raise InputError("The prompt mixes <ov_genai_image_N> with other media tags. Use one kind.")
    if max(numbered) >= count:
        raise InputError(f"The prompt has <ov_genai_image_{max(numbered)}>, but {count} pictures. Tags count from 0.")
    if untagged := set(range(count)) - set(numbered):
        raise InputError(f"The prompt has no <ov_genai_image_{min(untagged)}>. Tag every picture, or none.")
    return numbered
