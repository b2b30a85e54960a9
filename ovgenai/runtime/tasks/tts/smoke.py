"""The smoke test: a short run of every graph."""

import numpy as np

from ovgenai.families.speech.qwen3_tts.script import RATE
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.request.config import resolve_config
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.tts.model import SpeechModel
from ovgenai.runtime.tasks.tts.synthesis import Speech
from ovgenai.runtime.tasks.tts.voice import encode_voice


def smoke_run(package: Package) -> None:
    model, metrics = SpeechModel(package, LoadOptions(precision="f32")), PerfMetrics()
    noise = np.random.default_rng(0).normal(0, 0.1, RATE // 2)
    vector = encode_voice(model, noise, metrics) if model.script.clones else None
    options = {"max_new_tokens": 2, "speaker": next(iter(model.script.speakers), None)}
    list(Speech(model, "Hi.", vector, resolve_config(model.defaults, None, options), metrics, None))
