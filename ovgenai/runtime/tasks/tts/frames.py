"""The two decoders that make a frame of speech, the talker and the code predictor, on OpenVINO or as fused steps."""

import threading
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from ovgenai.families.speech.qwen3_tts.talker import CODES, FIRST_CODE, NOISE, TEMPERATURE, TOP_K, TOP_P
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.package.manifest import DecoderConfig
from ovgenai.runtime.device.overflow import again_after_overflow
from ovgenai.runtime.device.placement import PREDICTOR
from ovgenai.runtime.device.pool import InferRequestPool, check_finite
from ovgenai.runtime.engine.backend import Backend, DeviceLimits, Slot, Span
from ovgenai.runtime.engine.blocks import BlockStorage
from ovgenai.runtime.engine.fused.handover import FusedPlan
from ovgenai.runtime.engine.fused.runner import FusedRunner, cache_forms
from ovgenai.runtime.engine.fused.unrolled import UnrolledDecoder
from ovgenai.runtime.engine.paged import PagedBackend
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.runner import Batch
from ovgenai.runtime.engine.stateful import StatefulBackend
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig


@dataclass(frozen=True)
class Drawing:
    """How the predictor draws a frame's codes."""

    noise: np.ndarray
    """Gumbel noise, `[steps, codes]`. It goes with a code's rank."""
    top_k: int
    top_p: float
    temperature: float

    @classmethod
    def of(cls, config: SpeechGenerationConfig, rng: np.random.Generator, steps: int, size: int) -> Self:
        samples = config.subtalker_dosample and config.subtalker_temperature > 0
        return cls(
            rng.gumbel(size=(steps, size)).astype(np.float32),
            min(config.subtalker_top_k or size, size) if samples else 1,
            config.subtalker_top_p + (config.subtalker_top_p == 1),  # past rounding
            max(config.subtalker_temperature, 1e-3) if samples else 1,
        )

    def draw(self, step: int, logits: np.ndarray) -> int:
        """What the predictor's graph does with a step's logits."""
        ranked = np.argsort(-logits)[: self.top_k]
        scores = logits[ranked] / self.temperature
        shares = np.exp(scores - scores[0])
        kept = np.count_nonzero(shares.cumsum() - shares < self.top_p * shares.sum())
        return int(ranked[np.argmax(scores[:kept] + self.noise[step, :kept])])


class FrameDecoders(Protocol):
    """Any thread may call these."""

    def talker(self) -> Backend:
        """The backend for one speech."""

    def last_hidden(self, talker: Backend, slot: Slot) -> np.ndarray:
        """The talker's hidden state after the slot's latest step."""

    def predict(self, hidden: np.ndarray, first: int, drawing: Drawing) -> tuple[np.ndarray, np.ndarray]:
        """The codes after the first, and the sum of all the codes' embeddings."""


class OpenVINODecoders:
    def __init__(self, talker: StatefulBackend, predictor: InferRequestPool) -> None:
        self._talker = talker
        self._predictor = predictor

    def talker(self) -> Backend:
        return self._talker

    def last_hidden(self, talker: Backend, slot: Slot) -> np.ndarray:
        return self._talker.take_extra_outputs(slot)[LAST_HIDDEN_STATE][-1]

    def predict(self, hidden: np.ndarray, first: int, drawing: Drawing) -> tuple[np.ndarray, np.ndarray]:
        inputs = {
            LAST_HIDDEN_STATE: hidden[None, None],
            FIRST_CODE: np.array([[first]], np.int64),
            NOISE: drawing.noise,
            TOP_K: np.array([drawing.top_k], np.int64),
            TOP_P: np.array([drawing.top_p], np.float32),
            TEMPERATURE: np.array([drawing.temperature], np.float32),
        }

        def call() -> tuple[np.ndarray, np.ndarray]:
            with self._predictor.lent() as request:
                embedding = self._predictor.infer(request, inputs)
                check_finite(embedding, self._predictor.stage)
                return request.get_tensor(CODES).data.copy(), embedding.copy()

        return again_after_overflow(call)


class _TalkerRunner:
    """One speech's turns on the shared runner. It keeps the last hidden state."""

    name = FusedRunner.name

    def __init__(self, runner: FusedRunner, turn: threading.Lock) -> None:
        self._runner = runner
        self._turn = turn

    def run(self, batch: Batch, storage: BlockStorage) -> np.ndarray:
        with self._turn:
            self._runner.detach()
            logits, hidden = self._runner.outputs(batch, storage)
        self.last_hidden = hidden[-1]
        return logits

    def detach(self) -> None:
        """Each step attaches the storage anew."""


class FusedDecoders:
    """Each speech has its own KV cache, and they take turns on one team of threads."""

    def __init__(self, talker: FusedPlan, predictor: UnrolledDecoder, config: DecoderConfig) -> None:
        team = talker.team()
        self._turn = threading.Lock()
        self._forms = cache_forms(talker.program)
        self._context = config.context_length
        self._talker = FusedRunner(talker.program, talker.outputs, team)
        self._layers = FusedRunner(*predictor.layers, team)
        self._heads = [FusedRunner(*head, team) for head in predictor.heads]
        self._tables = predictor.tables
        storage = BlockStorage(cache_forms(predictor.layers[0]), self._layers.detach)
        self._predictor = PagedBackend(self._layers, storage, DeviceLimits(), 1, len(self._tables) + 1, PrefixCache(0))

    def talker(self) -> Backend:
        runner = _TalkerRunner(self._talker, self._turn)
        storage = BlockStorage(self._forms, runner.detach)
        return PagedBackend(runner, storage, DeviceLimits(), 1, self._context, PrefixCache(0))

    def last_hidden(self, talker: Backend, slot: Slot) -> np.ndarray:
        assert isinstance(talker, PagedBackend) and isinstance(talker.runner, _TalkerRunner)
        return talker.runner.last_hidden

    def predict(self, hidden: np.ndarray, first: int, drawing: Drawing) -> tuple[np.ndarray, np.ndarray]:
        total = self._tables[0].rows(np.array([first]))
        rows = np.concatenate([hidden[None], total])
        codes = []
        with self._turn:
            slot = self._predictor.create({})
            try:
                for step, head in enumerate(self._heads):
                    positions = slot.length + np.arange(len(rows))[None]
                    normed = self._predictor.extend([Span(slot, rows, positions)])
                    [logits] = head.run_on_rows(normed)
                    check_finite(logits, PREDICTOR)
                    codes.append(drawing.draw(step, logits[0]))
                    rows = self._tables[step + 1].rows(np.array(codes[-1:]))
                    total = total + rows
            finally:
                self._predictor.release(slot)
        return np.array(codes), total
