"""One question to a page model: decoded with drafts, stopped at a loop, and read into blocks."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ovgenai.documents.loops import loop_start
from ovgenai.documents.markups import MARKUPS, Transcript
from ovgenai.families.processing.page_readers import PageReader
from ovgenai.media.text_layer import Word
from ovgenai.runtime.engine.scheduler import Compute, Work
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason
from ovgenai.runtime.tasks.generation.request import Request

_BETWEEN_CHECKS = 32


@dataclass(frozen=True)
class Attempt:
    token_ids: list[int]
    text: str
    """Up to the second round of a loop."""
    transcript: Transcript
    finish_reason: str
    """ "stop", "loop" or "length"."""
    decoder_passes: int
    mean_logprob: float
    """It is known only if `logprobs` was asked for, and the model was not stopped in a loop."""


@dataclass
class Timing:
    """A page's milliseconds by stage."""

    stages: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def of(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.stages[f"{stage}_ms"] += 1000 * (time.perf_counter() - start)

    def rounded(self) -> dict[str, float]:
        names = ("render_ms", "encode_ms", "prefill_ms", "decode_ms", "recovery_ms")
        return {stage: round(self.stages.get(stage, 0), 1) for stage in (*names, *self.stages)}


@dataclass(frozen=True)
class PageModel:
    """A loaded model, and how it must be asked."""

    reader: PageReader
    encode: Callable[..., Work[EncodedImage]]
    """Takes pixels and a `detail`."""
    request: Callable[..., Request]
    """Takes a prompt, an encoded picture and options."""
    count: Callable[[DecodedResults], None] = lambda _: None
    """Gets each answer, for a server's metrics."""

    def ask(
        self, prompt: str, picture: EncodedImage, words: Sequence[Word] | None, timing: Timing, **options: Any
    ) -> Work[Attempt]:
        """The answer is drafted from `words`, unless they are None."""
        request = self.request(prompt, picture, **options)
        markup = MARKUPS[self.reader.markup]
        tokenizer = request.model.tokenizer.text
        request.draft_source = None if words is None else markup.drafts(tokenizer, words)
        in_box = tokenizer.encode("loc_", add_special_tokens=False).tolist()
        tokens: list[int] = []
        is_coordinate: list[bool] = []
        kept = None
        with closing(request.work()) as needs:
            for need in needs:
                if isinstance(need, Compute) and need.output:
                    is_coordinate.append(tokens[-len(in_box) :] == in_box)
                    tokens += need.output.tokens
                    if len(tokens) % _BETWEEN_CHECKS == 0 and not kept:
                        kept = loop_start(tokens, np.array(is_coordinate))
                        request.is_stopped = bool(kept)
                yield need
        result = request.result
        assert result is not None
        self.count(result)
        for stage in ("prefill", "decode"):
            timing.stages[f"{stage}_ms"] += sum(request.metrics.durations[stage])
        is_cut = result.finish_reasons[0] is not GenerationFinishReason.STOP
        shown = [token for token in tokens[:kept] if token not in request.config.stop_token_ids]
        text = tokenizer.decode(shown, skip_special_tokens=False)
        logprobs = [each.logprob for each in result.logprobs[0]]
        return Attempt(
            token_ids=tokens,
            text=text,
            transcript=markup.read(text, not (kept or is_cut)),
            finish_reason="loop" if kept else "length" if is_cut else "stop",
            decoder_passes=request.metrics.decoder_passes,
            mean_logprob=float(np.mean(logprobs)) if logprobs and not kept else -np.inf,
        )
