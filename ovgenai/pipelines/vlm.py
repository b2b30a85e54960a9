"""Questions about pictures."""

import time
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from ovgenai.errors import InputError
from ovgenai.media.images import ImageSource, open_picture
from ovgenai.pipelines.exporting import EXPORT_OPTIONS, Model, open_package
from ovgenai.runtime.assembly import draft_prompt
from ovgenai.runtime.budget import plan_pictures
from ovgenai.runtime.config import GenerationConfig, resolve_config
from ovgenai.runtime.generation import generate
from ovgenai.runtime.messages import Images, Message, open_visuals, place_media
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.model import LoadedModel
from ovgenai.runtime.options import LoadOptions
from ovgenai.runtime.results import DecodedResults
from ovgenai.runtime.vision import EncodedImage


class VLMPipeline:
    def __init__(self, models_path: Model, device: str = "CPU", *, progress: bool = True, **options: Any) -> None:
        export_options = {name: options.pop(name) for name in EXPORT_OPTIONS if name in options}
        load = LoadOptions.from_keywords(device, options)
        package = open_package(models_path, export_options, precision=load.precision, progress=progress)
        self._model = LoadedModel(package, load)

    def generate(
        self,
        prompt: str,
        images: Images | None = None,
        generation_config: GenerationConfig | None = None,
        streamer: Callable[[str], object] | None = None,
        **options: Any,
    ) -> DecodedResults:
        pieces = self.stream(prompt, images, generation_config, **options)
        try:
            while True:
                piece = next(pieces)
                if streamer:
                    streamer(piece)
        except StopIteration as end:
            return end.value
        finally:
            pieces.close()

    def stream(
        self,
        prompt: str,
        images: Images | None = None,
        generation_config: GenerationConfig | None = None,
        **options: Any,
    ) -> Generator[str, None, DecodedResults]:
        called, model = time.perf_counter(), self._model
        if not isinstance(prompt, str):
            raise InputError(f"The prompt is a {type(prompt).__name__}; give a string.")
        config, metrics = resolve_config(model.defaults, generation_config, options), PerfMetrics(model.load_time)
        parts = place_media(prompt, open_visuals(images), model.vision_family.placeholder)
        return generate(model, draft_prompt(model, [Message("user", parts)], config, metrics), config, metrics, called)

    def encode_image(
        self, image: ImageSource, *, detail: str = "auto", max_visual_tokens: int | None = None
    ) -> EncodedImage:
        """Run the encoder once, for a picture that many prompts will use."""
        model, picture = self._model, open_picture(image)
        GenerationConfig(detail=detail, max_visual_tokens=max_visual_tokens).validate()
        [plan] = plan_pictures(model.vision_family, [picture], detail, max_visual_tokens)
        rows = np.concatenate(list(model.vision.encode(picture.load(), plan)))
        return EncodedImage(rows, picture.size, plan, model.fingerprint)
