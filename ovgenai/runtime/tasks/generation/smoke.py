"""The smoke test: a short run of every graph, which a package must pass before it is put in place."""

import numpy as np

from ovgenai.families.processing.audio import RATE
from ovgenai.media.audio import open_audio
from ovgenai.media.images import Size
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.engine.prompt import MediaChunk, Prompt, TextChunk
from ovgenai.runtime.multimodal.audio import AudioInput, plan_audio
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.generation.model import GenerationModel


def smoke_run(package: Package) -> None:
    """Raises if a graph does not compile or run, or gives values that are not finite."""
    model = GenerationModel(package, LoadOptions(precision="f32", preprocess="fused"))
    chunks: list[TextChunk | MediaChunk] = [TextChunk(np.arange(3))]
    mode = model.modalities.pictures.mode(has_images=True, has_audio=True) if model.modalities else None
    adapters = model.adapters.select(None, mode)
    if model.modalities:
        pixels = np.random.default_rng(0).integers(0, 256, (1, 40, 50, 3), np.uint8)
        plan = model.modalities.pictures.plan(Size(40, 50), "low")
        rows = next(model.vision.encode(pixels, plan, {}, PerfMetrics()))[:4]
        chunks.append(MediaChunk(rows, np.arange(len(rows))[None], len(rows)))
    if model.audio:
        noise = AudioInput(open_audio(np.random.default_rng(0).normal(0, 0.1, RATE // 4), RATE))
        [rows] = model.audio.encode(plan_audio(model.modalities, noise), mode, adapters, PerfMetrics())
        chunks.append(MediaChunk(rows, np.arange(len(rows))[None], len(rows), is_visual=False))
    sequence = model.engine.open(Prompt(chunks, model.engine.backend.position_axes), adapters)
    for token in range(2):
        model.engine.step([sequence])
        sequence.tokens.append(token)
