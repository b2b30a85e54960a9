"""`LLMPipeline`: text generation with a language model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.package.manifest import TEXT_DECODER
from ovgenai.pipelines.base import Messages, Pipeline
from ovgenai.pipelines.exporting import Model
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.results import DecodedResults
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.tasks.generation.streaming import Generation, Stream, Streamer
from ovgenai.runtime.text.tokenizer import TokenizedInputs, Tokenizer


class LLMPipeline(Pipeline):
    """`LLMPipeline(model, [tokenizer,] device)`, or from memory `LLMPipeline(xml, weights, tokenizer, device)`."""

    def __init__(self, models_path: Model, *arguments: Any, **options: Any) -> None:
        rest, graphs = list(arguments), None
        weights = rest.pop(0) if rest and isinstance(rest[0], ov.Tensor) else None
        tokenizer = rest.pop(0) if rest and isinstance(rest[0], Tokenizer) else options.pop("tokenizer", None)
        if weights is not None:
            if tokenizer is None:
                raise InputError("A model from memory needs a Tokenizer, whose folder also has the config.json.")
            graphs, models_path = {TEXT_DECODER: (str(models_path), weights)}, tokenizer._chat.text.path.parent
        super().__init__(models_path, rest, options, tokenizer, graphs)

    def generate(
        self,
        inputs: str | Sequence[str] | Messages | ov.Tensor | TokenizedInputs,
        generation_config: GenerationConfig | None = None,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> Any:
        """As in openvino.genai, one prompt with one free answer gives a `str`. All else gives `DecodedResults`."""
        return self._plan(inputs, generation_config, streamer, **options).run()

    __call__ = generate

    def stream(
        self, prompt: str | Messages, generation_config: GenerationConfig | None = None, **options: Any
    ) -> Stream:
        return Stream(self._request(prompt, generation_config, options))

    def _plan(
        self,
        inputs: Any,
        generation_config: GenerationConfig | None = None,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> Generation:
        prompts = _prompts(inputs)
        if len(prompts) > 1 and (streamer is not None or self._chat is not None):
            raise InputError("Several prompts cannot share a streamer or a chat. Give them one at a time.")
        requests = [self._request(prompt, generation_config, options) for prompt in prompts]
        return Generation(requests, streamer, _plain) if isinstance(inputs, str) else Generation(requests, streamer)


def _plain(result: DecodedResults) -> str | DecodedResults:
    is_plain = len(result.texts) == 1 and not (result.parsed or result.probabilities)
    return result.texts[0] if is_plain else result


def _prompts(inputs: Any) -> list[Any]:
    if isinstance(inputs, ov.Tensor | TokenizedInputs):
        ids = np.atleast_2d((inputs if isinstance(inputs, ov.Tensor) else inputs.input_ids).data)
        mask = np.ones_like(ids) if isinstance(inputs, ov.Tensor) else np.atleast_2d(inputs.attention_mask.data)
        if ids.ndim != 2 or not ids.size or ids.dtype.kind != "i" or ids.min() < 0 or mask.shape != ids.shape:
            raise InputError("Token ids must be whole numbers from 0, in the shape [prompts, tokens] like their mask.")
        return [PlannedPrompt(row[kept != 0].astype(np.int64)) for row, kept in zip(ids, mask, strict=True)]
    is_batch = isinstance(inputs, list | tuple) and inputs and all(isinstance(item, str) for item in inputs)
    return list(inputs) if is_batch else [inputs]
