"""`VLMPipeline`: text generation from pictures, video and audio with a vision-language model."""

import threading
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ovgenai.errors import InputError
from ovgenai.media.feeds import FeedSource, open_feed
from ovgenai.media.framing import Framing
from ovgenai.media.images import ImageSource
from ovgenai.media.pages import PDF_DPI, Pages
from ovgenai.package.manifest import InMemory, Package
from ovgenai.pipelines.base import Messages, Pipeline
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.watching import WatchEvent, WatchOptions, events
from ovgenai.runtime.engine.scheduler import Encode, Work
from ovgenai.runtime.multimodal import attachments
from ovgenai.runtime.multimodal.attachments import Attachment, Audios, Images, Videos
from ovgenai.runtime.multimodal.budget import MediaCost, media_costs, plan_media
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.cancellation import CancelEvent
from ovgenai.runtime.request.config import GenerationConfig, pop_cancel
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import DecodedResults
from ovgenai.runtime.tasks.generation.prompt_encoding import PromptEncoder
from ovgenai.runtime.tasks.generation.streaming import Generation, Stream, Streamer
from ovgenai.runtime.text.tokenizer import Tokenizer


class VLMPipeline(Pipeline):
    """`VLMPipeline(model, device)`, or from memory `VLMPipeline(graphs, tokenizer, config_folder, device)`."""

    def __init__(self, models_path: Model | Package | InMemory, *arguments: Any, **options: Any) -> None:
        tokenizer, graphs = None, None
        if isinstance(models_path, Mapping):
            if len(arguments) < 2 or not isinstance(arguments[0], Tokenizer):
                raise InputError("Graphs from memory need a Tokenizer and the folder of config.json after them.")
            graphs, (tokenizer, models_path, *rest) = models_path, arguments
            arguments = tuple(rest)
        super().__init__(models_path, arguments, options, tokenizer, graphs)

    def generate(
        self,
        prompt: str | Messages,
        images: Images | None = None,
        *arguments: Any,
        videos: Videos | None = None,
        audios: Audios | None = None,
        generation_config: GenerationConfig | None = None,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> DecodedResults:
        """By position, as in openvino.genai: `generate(prompt, images, [videos,] generation_config, streamer)`."""
        named = {"videos": videos, "audios": audios, "generation_config": generation_config, "streamer": streamer}
        return self._plan(prompt, images, *arguments, **named, **options).run()

    __call__ = generate

    def stream(
        self,
        prompt: str | Messages,
        images: Images | None = None,
        generation_config: GenerationConfig | None = None,
        **options: Any,
    ) -> Stream:
        return Stream(self._request(prompt, generation_config, {"images": images, **options}))

    def watch(
        self,
        frames: FeedSource,
        prompt: str | Messages,
        *,
        region: Sequence[float] | None = None,
        on: str | None = None,
        threshold: float | None = None,
        debounce: float = WatchOptions.debounce,
        interval: float = WatchOptions.interval,
        min_change: float = WatchOptions.min_change,
        every_look: bool = False,
        fps: float | None = None,
        bgr: bool = False,
        **options: Any,
    ) -> Generator[WatchEvent, None, None]:
        """Events from a video file, a stream's URL, a camera's number or any iterable of pictures.

        There is one whenever the answer changes; with `on` or `threshold`, only when that choice passes it.
        """
        watch_options = WatchOptions(on, threshold, debounce, interval, min_change, every_look)
        framing = Framing(options.pop("rotate", 0), options.pop("crop", None) or region)
        cancel, options = pop_cancel(options) or threading.Event(), watch_options.completed(options)
        self._configure(None, options | {"fps": fps})
        if self._chat is not None:
            raise InputError("A watch cannot run in a chat, which would keep every frame. Call finish_chat first.")
        feed, ask = open_feed(frames, fps=fps, bgr=bgr), partial(self.generate, prompt, cancel=cancel, **options)
        return events(feed, ask, watch_options, framing, cancel.is_set)

    def plan(
        self, images: Images | None = None, generation_config: GenerationConfig | None = None, **options: Any
    ) -> list[MediaCost]:
        """What `generate` would make of these pictures, `videos` and `audios`, without running the model."""
        config, media = self._configure(generation_config, {"images": images, **options})
        return media_costs(self._model.modalities, media, config.max_visual_tokens, self._model.device_room)

    def encode_image(
        self,
        image: ImageSource,
        *,
        detail: str = "auto",
        max_visual_tokens: int | None = None,
        pages: Pages | None = None,
        pan_and_scan: bool = False,
        rotate: int = 0,
        crop: Sequence[float] | None = None,
    ) -> EncodedImage:
        """Run the encoder once, for a picture that many prompts will use."""
        options: dict[str, Any] = {"detail": detail, "max_visual_tokens": max_visual_tokens, "pages": pages}
        options |= {"pan_and_scan": pan_and_scan, "rotate": rotate, "crop": crop}
        return self._model.scheduler.submit(self._encoding(image, **options), CancelEvent()).result()

    def _encoding(self, image: ImageSource, **options: Any) -> Work[EncodedImage]:
        model = self._model
        config, media = self._configure(None, {"images": [image], **options})
        yield Encode()
        item, *others = plan_media(model.vision.modalities, media, options.get("max_visual_tokens"), model.device_room)
        if others:
            raise InputError(f"encode_image takes one picture, not {1 + len(others)}. For a document, set pages.")
        adapters = model.adapters.select(config.adapters)
        [rows] = yield from PromptEncoder(model, adapters, PerfMetrics()).frame_groups(item)
        embeddings, extra = map(np.ascontiguousarray, model.vision.modalities.pictures.columns.split(rows))
        encoder = model.encoder_id(config.adapters)
        return EncodedImage(embeddings, item.visual.name, item.visual.size, item.plan, encoder, extra)

    def _plan(
        self, prompt: str | Messages, images: Images | None = None, *arguments: Any, **options: Any
    ) -> Generation:
        rest = list(arguments)
        if rest and isinstance(rest[0], list | tuple):
            options["videos"] = rest.pop(0)
        if len(rest) > 2:
            raise InputError("generate got too many arguments. Give options as keywords.")
        options |= zip(("generation_config", "streamer"), rest, strict=False)
        config = options.pop("generation_config", None)
        streamer = options.pop("streamer", None)
        return Generation([self._request(prompt, config, {"images": images, **options})], streamer)

    def _configure(
        self, config: GenerationConfig | None, options: dict[str, Any]
    ) -> tuple[GenerationConfig, list[Attachment]]:
        """Untagged videos go before pictures, as in openvino.genai, and audio after them."""
        names = ("image", "images", "videos", "videos_metadata", "audios")
        image, images, videos, metadata, audios = (options.pop(name, None) for name in names)
        config, _ = super()._configure(config, options)
        dpi = self._model.modalities.dpi if self._model.modalities else PDF_DPI
        return config, [
            *attachments.attach_videos(videos, metadata, config),
            *attachments.attach_images(image, config, "image", dpi),
            *attachments.attach_images(images, config, "images", dpi),
            *attachments.attach_audios(audios, config),
        ]
