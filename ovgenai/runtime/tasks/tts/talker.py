"""The frames of one piece of text: the engine steps the talker, and the predictor completes each frame."""

from collections.abc import Callable, Generator, Sequence
from typing import Self

import numpy as np

from ovgenai.families.speech.qwen3_tts.script import NONE, Tracks
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.runtime.decoding.loop import DecodeLoop
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.prompt import MediaChunk, Prompt
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.tasks.tts.model import SpeechModel


class _CodeLogitsProcessor:
    """Suppresses the talker's control codes. It is the decode loop's detokenizer too, since no code has a text."""

    complete = False

    def __init__(self, suppressed: list[int]) -> None:
        self._suppressed = np.array(suppressed)

    def apply(self, scores: np.ndarray, end_tokens: list[int]) -> None:
        scores[self._suppressed] = -np.inf

    def add(self, token: int) -> None:
        pass

    def fork(self) -> Self:
        return self

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return ""


def frames(
    model: SpeechModel,
    tracks: Tracks,
    vector: np.ndarray | None,
    limit: int,
    config: SpeechGenerationConfig,
    metrics: PerfMetrics,
    keep: Callable[[np.ndarray], None],
) -> Generator[np.ndarray, None, GenerationFinishReason]:
    """The codes of each frame, which `keep` gets first. As in the reference, the last of `limit` tokens makes none."""
    rows = model.embed(tracks.text + tracks.later_text, tracks.codes + [NONE] * len(tracks.later_text))
    prompt, later = np.split(rows, [len(tracks.text)])
    if vector is not None:
        prompt[tracks.voice_row] += vector
    processor, next_input = _CodeLogitsProcessor(model.script.suppressed_codes), later[:1].copy()
    rng = np.random.default_rng([config.rng_seed, 1])
    engine = Engine(model.talker, lambda ids: next_input.repeat(len(ids), 0), PrefixCache(0), len(prompt))
    with DecodeLoop(engine, config, processor, metrics) as loop:
        sequence = engine.open(Prompt([MediaChunk(prompt, np.arange(len(prompt))[None], len(prompt))]), {})
        completion = loop.add(sequence, limit, processor)
        while loop.step() and not completion.finished:
            hidden = model.talker.take_extra_outputs(sequence.slot)[LAST_HIDDEN_STATE][-1]
            with metrics.timing("code_prediction"):
                codes, row = model.complete_frame(hidden, sequence.tokens[-1], config, rng)
            next_input[:] = row + later[min(len(sequence.tokens), len(later)) - 1]
            keep(codes)
            yield codes.copy()
    return completion.finish_reason
