"""How far each runner's next-token distributions are from those of transformers in f32, on text that people wrote."""

from pydoc_data.topics import topics

import numpy as np

import ovgenai
from benchmarks import models
from benchmarks.harness import Settings
from benchmarks.models import SMOLLM2
from benchmarks.report import Result, Results
from ovgenai.runtime.engine.backend import Span

_PASSAGES = 8
_TOKENS = 256


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _predicted(pipe: ovgenai.LLMPipeline, passages: np.ndarray) -> np.ndarray:
    backend = pipe._model.engine.backend
    spans = (Span(backend.create({}), ids, np.arange(_TOKENS)[None], _TOKENS) for ids in passages)
    return _log_probabilities(np.vstack([backend.extend([span]) for span in spans]))


def decoder_error(settings: Settings) -> Results:
    import torch
    import transformers

    folder = models.checkpoint(settings, SMOLLM2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = (tokenizer.encode(" ".join(text.split())) for _, text in sorted(topics.items()))
    passages = np.array([ids[:_TOKENS] for ids in encoded if len(ids) >= _TOKENS][:_PASSAGES])
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        exact = _log_probabilities(model(torch.tensor(passages)).logits.flatten(0, 1).numpy())
    table = [["Weights", "Runner", "Mean KL divergence", "Same likeliest token"]]
    for weights in ("int8", "int4"):
        models.ours(settings, SMOLLM2, weights)  # for the kernels
        for is_fused in (False, True):
            with ovgenai.LLMPipeline(models.package(settings, SMOLLM2, weights), fused_decode=is_fused) as pipe:
                found = _predicted(pipe, passages)
                runner = pipe._model.engine.backend.runner_name
            divergence = (np.exp(exact) * (exact - found)).sum(1).mean()
            table.append([weights, runner, f"{divergence:.4f}", f"{np.mean(exact.argmax(1) == found.argmax(1)):.1%}"])
    description = f"SmolLM2-135M on {_PASSAGES} passages of Python's language reference, of {_TOKENS} tokens each"
    yield "decoder-error", Result(description, facts={"table": table})
