"""The pictures, documents, videos and recordings that come with a request."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import openvino as ov
from PIL import Image

from ovgenai.errors import InputError
from ovgenai.families.processing.audio import RATE
from ovgenai.media.audio import AudioSource, open_audio
from ovgenai.media.framing import Framing
from ovgenai.media.images import ImageSource, Picture
from ovgenai.media.pages import PDF_DPI, open_pages
from ovgenai.media.video import Video, VideoSource, open_video
from ovgenai.runtime.multimodal.audio import AudioInput
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.config import GenerationConfig, MediaOptions

Visual: TypeAlias = Picture | Video | EncodedImage
Images: TypeAlias = ImageSource | EncodedImage | Sequence[ImageSource | EncodedImage]
Videos: TypeAlias = VideoSource | Sequence[VideoSource]
Audios: TypeAlias = AudioSource | Sequence[AudioSource]

MAX_ATTACHMENTS = 4096


@dataclass(frozen=True, eq=False)
class Attachment:
    """One thing that the caller gave. A document has a visual for each page, and a recording has one `AudioInput`."""

    visuals: Sequence[Visual | AudioInput]
    options: MediaOptions
    """The options of the call which brought it, so that later turns of a chat treat it as the first did."""

    @property
    def kind(self) -> str:
        first = self.visuals[0]
        return "audio" if isinstance(first, AudioInput) else "video" if isinstance(first, Video) else "image"

    def kept(self) -> Self:
        """The attachment as it is now, for later turns: by then its file or array may have changed.

        A video file is read again.
        """
        return replace(self, visuals=[_snapshot(visual) for visual in self.visuals])


def audio_inputs(attachments: Sequence[Attachment]) -> list[AudioInput]:
    return [each for item in attachments for each in item.visuals if isinstance(each, AudioInput)]


def _snapshot(visual: Visual | AudioInput) -> Visual | AudioInput:
    if isinstance(visual, AudioInput):
        _ = visual.samples  # it keeps them
    if isinstance(visual, Picture):
        return visual.kept()
    if isinstance(visual, Video) and not visual.is_file:
        wanted = visual.numbers.tolist()
        frames = {number: frame.copy() for number, frame in zip(wanted, visual.read(wanted), strict=True)}
        return replace(visual, read=lambda numbers: (frames[number] for number in numbers))
    return visual


def attach_images(
    images: Images | None, config: GenerationConfig, name: str = "images", dpi: int = PDF_DPI
) -> list[Attachment]:
    """Attaches one picture or document, a list of them, or a batch `[N, H, W, 3]`."""
    sources: list[Any] = []
    for source in _listed(images):
        array = source.data if isinstance(source, ov.Tensor) else source
        sources += list(array) if isinstance(array, np.ndarray) and array.ndim == 4 and array.size else [source]
    _check_count(sources, name)
    return [Attachment(_pictures(each, f"{name}[{at}]", config, dpi), config) for at, each in enumerate(sources)]


def _pictures(source: ImageSource | EncodedImage, name: str, config: GenerationConfig, dpi: int) -> Sequence[Visual]:
    framing = Framing(config.rotate, config.crop)
    if not isinstance(source, EncodedImage):
        return [framing.picture(page) if framing else page for page in open_pages(source, name, config.pages, dpi)]
    if framing:
        raise InputError(f"{name} is already encoded. Give rotate and crop to encode_image.")
    return [source]


def attach_videos(
    videos: Videos | None, metadata: Any, config: GenerationConfig, name: str = "videos"
) -> list[Attachment]:
    sources = _listed(videos)
    metadata = _listed(metadata)
    if sources and all(isinstance(item, Image.Image) or len(getattr(item, "shape", ())) == 3 for item in sources):
        sources = [sources]  # the frames of one video
    _check_count(sources, name)
    if metadata and len(metadata) != len(sources):
        raise InputError(f"There are {len(metadata)} videos_metadata for {len(sources)} videos. Give one for each.")
    framing = Framing(config.rotate, config.crop)
    opened = (open_video(each, metadata[at] if metadata else None, f"{name}[{at}]") for at, each in enumerate(sources))
    return [Attachment([framing.video(video) if framing else video], config) for video in opened]


def attach_audios(audios: Audios | None, config: GenerationConfig, name: str = "audios") -> list[Attachment]:
    """Attaches one recording or a list of them. A list of numbers is one, and so is `(samples, rate)`."""
    has_rate = isinstance(audios, tuple) and len(audios) == 2 and isinstance(audios[1], Real)
    are_samples = isinstance(audios, list | tuple) and len(audios) > 0 and isinstance(audios[0], Real)
    sources = [audios] if has_rate or are_samples else _listed(audios)
    _check_count(sources, name)
    opened = (open_audio(each, RATE, f"{name}[{at}]", config.track) for at, each in enumerate(sources))
    return [Attachment([AudioInput(recording)], config) for recording in opened]


def _listed(value: Any) -> list[Any]:
    items = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    for item in items:
        if isinstance(item, str | os.PathLike) and os.path.exists(item) and Path(item).is_fifo():
            raise InputError(f"{item} is a pipe, which cannot be read twice. Save it to a file, or pass its bytes.")
    return [bytes(item) if isinstance(item, bytearray | memoryview) else item for item in items]


def _check_count(sources: list[Any], name: str) -> None:
    if len(sources) > MAX_ATTACHMENTS:
        raise InputError(f"The request has {len(sources)} {name}; the limit is {MAX_ATTACHMENTS}. Split it.")
