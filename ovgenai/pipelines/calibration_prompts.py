"""Turns calibration data into the prompts that a pipeline would make of it."""

from itertools import cycle

import numpy as np

from ovgenai.export.calibration.data import VISUAL_TOKENS, CalibrationData, Sample
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.multimodal.attachments import Attachment
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.generation.messages import Conversation, Message, Part
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.tasks.generation.prompt_encoding import PromptEncoder
from ovgenai.runtime.tasks.generation.prompt_planning import plan_prompt

_TEXT_TOKENS = 256
_QUESTIONS = (
    "Describe this picture in detail.",
    "What text can you read here?",
    "How many objects are there, and what colours do they have?",
    "Is anything unusual in this image? Answer yes or no, and say why.",
)


def calibration_prompts(package: Package, data: CalibrationData) -> list[Sample]:
    """Each picture is asked about with a passage. The passages that are left over stand alone."""
    model = GenerationModel(package, LoadOptions(precision="f32", preprocess="host"))
    tokenizer, embed, room = model.tokenizer.text, model.engine.embed, package.decoder.context_length // 3
    config, metrics = GenerationConfig(max_visual_tokens=min(VISUAL_TOKENS, room)), PerfMetrics()

    def shortened(text: str) -> str:
        ids = tokenizer.encode(tokenizer.as_typed(text), add_special_tokens=False)
        limit = min(_TEXT_TOKENS, room)
        return text if len(ids) <= limit else tokenizer.decode(ids[:limit].tolist())

    def sample(*parts: Part) -> Sample:
        conversation = Conversation([Message("user", list(parts))], is_raw=not model.tokenizer.templates)
        prompt = PromptEncoder(model, {}, metrics).encode(plan_prompt(model, conversation, config, metrics))
        embeddings = None
        if embed:
            prompt.merge(embeddings := embed(np.maximum(prompt.keys, 0)), 0)
        return Sample(prompt.keys, prompt.positions, embeddings)

    texts = list(map(shortened, data.passages))
    pictures = [Attachment([picture], config) for picture in data.pictures] if model.modalities else []
    return [*map(sample, pictures, cycle(texts or _QUESTIONS)), *map(sample, texts[len(pictures) :])]
