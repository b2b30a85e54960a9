"""Questions about pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ovgenai.errors import InputError
from ovgenai.media.images import ImageSource, open_picture
from ovgenai.package.manifest import InMemory
from ovgenai.pipelines.base import Messages, Pipeline
from ovgenai.pipelines.exporting import Model
from ovgenai.runtime import streaming
from ovgenai.runtime.budget import plan_pictures
from ovgenai.runtime.config import GenerationConfig
from ovgenai.runtime.generation import Request
from ovgenai.runtime.messages import Images, open_visuals
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.results import DecodedResults
from ovgenai.runtime.streaming import Stream, Streamer
from ovgenai.runtime.tokenizer import Tokenizer
from ovgenai.runtime.vision import EncodedImage


class VLMPipeline(Pipeline):
    """`VLMPipeline(model, device)`, or from memory `VLMPipeline(graphs, tokenizer, config_folder, device)`."""

    def __init__(self, models_path: Model | InMemory, *arguments: Any, **options: Any) -> None:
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
        generation_config: GenerationConfig | None = None,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> DecodedResults:
        return streaming.run(self._with_media(prompt, images, generation_config, options), streamer)

    __call__ = generate

    def stream(
        self,
        prompt: str | Messages,
        images: Images | None = None,
        generation_config: GenerationConfig | None = None,
        **options: Any,
    ) -> Stream:
        return Stream(self._with_media(prompt, images, generation_config, options))

    def encode_image(
        self, image: ImageSource, *, detail: str = "auto", max_visual_tokens: int | None = None
    ) -> EncodedImage:
        """Run the encoder once, for a picture that many prompts will use."""
        model, picture = self._model, open_picture(image)
        GenerationConfig(detail=detail, max_visual_tokens=max_visual_tokens).validate()
        [plan] = plan_pictures(model.vision.family, [picture], detail, max_visual_tokens)
        rows = model.vision.encode(picture.load(), plan, model.adapters.select(None), PerfMetrics())
        return EncodedImage(np.concatenate(list(rows)), picture.size, plan, model.fingerprint)

    def _with_media(
        self, prompt: str | Messages, images: Images | None, config: GenerationConfig | None, options: dict[str, Any]
    ) -> Request:
        metrics = PerfMetrics(self._model.load_time)
        visuals = open_visuals(options.pop("image", None), "image") + open_visuals(images, "images")
        return self._request(prompt, visuals, metrics, config, options)
