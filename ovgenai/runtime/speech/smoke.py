"""A short run of every graph."""

import numpy as np

from ovgenai.families.qwen3_tts.script import RATE
from ovgenai.package.manifest import Package
from ovgenai.runtime.config import resolve_config
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.options import LoadOptions
from ovgenai.runtime.speech.model import SpeechModel
from ovgenai.runtime.speech.speech import Speech
from ovgenai.runtime.speech.voice import encode_voice


def smoke_run(package: Package) -> None:
    model, metrics = SpeechModel(package, LoadOptions(precision="f32")), PerfMetrics()
    noise = np.random.default_rng(0).normal(0, 0.1, RATE // 2)
    vector = encode_voice(model, noise, metrics) if model.script.clones else None
    options = {"max_new_tokens": 2, "speaker": next(iter(model.script.speakers), None)}
    list(Speech(model, "Hi.", vector, resolve_config(model.defaults, None, options), metrics, None))
