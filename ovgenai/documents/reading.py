"""One page through the model: decode it with drafts, stop a loop, recover, and check the result."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ovgenai.documents import coverage, doctags, recovery
from ovgenai.documents.loops import loop_start
from ovgenai.documents.markups import Markup
from ovgenai.documents.results import ParsedPage
from ovgenai.media.pages import Page
from ovgenai.runtime.engine.scheduler import Compute, Encode, Work
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason
from ovgenai.runtime.tasks.generation.request import Request

_BETWEEN_CHECKS = 32
_RETRY = {"do_sample": True, "temperature": 0.6, "min_p": 0.05, "rng_seed": 0}
"""Enough chance to leave a loop, but not for a token that the model finds unlikely."""


@dataclass(frozen=True)
class _Attempt:
    token_ids: list[int]
    markup: str
    """Up to the second round of a loop."""
    finish_reason: str
    metrics: PerfMetrics


class PageReading:
    def __init__(self, page: Page, markup: Markup) -> None:
        self._page = page
        self._markup = markup
        self._timing: dict[str, float] = {}

    def work(
        self, encode: Callable[[np.ndarray], Work[EncodedImage]], start: Callable[..., Request]
    ) -> Work[ParsedPage]:
        """`start` takes the encoded page and options, and gives the request for it."""
        yield Encode()
        with self._timed("render"):
            pixels = self._page.load()
            self._words = self._page.words()
        with self._timed("encode"):
            self._encoded = yield from encode(pixels)
        del pixels
        first = yield from self._attempt(start)
        how = None
        markup = doctags.closed(first.markup)
        self._timing |= {f"{stage}_ms": sum(first.metrics.durations[stage]) for stage in ("prefill", "decode")}
        with self._timed("recovery"):
            if first.finish_reason != "stop" and coverage.compare(markup, self._words)[0] is not None:
                markup, how = recovery.completed(first.markup, self._words), "text_layer"
            elif first.finish_reason == "loop":
                second = yield from self._attempt(start, **_RETRY)
                if second.finish_reason == "stop":
                    markup, how = doctags.closed(second.markup), "retry"
        share, numbers = coverage.compare(markup, self._words)
        return ParsedPage(
            file=self._page.file,
            page=self._page.number,
            doctags=markup,
            token_ids=first.token_ids,
            decoder_passes=first.metrics.decoder_passes,
            finish_reason=first.finish_reason,
            recovery=how,
            coverage=None if share is None else round(share, 4),
            unknown_numbers=numbers,
            timing={stage: round(ms, 1) for stage, ms in self._timing.items()},
            _source=self._page,
        )

    def _attempt(self, start: Callable[..., Request], **options: Any) -> Work[_Attempt]:
        request = start(self._encoded, **options)
        tokenizer, tokens, kept = request.model.tokenizer.text, list[int](), None
        request.draft_source = self._markup.drafts(tokenizer, self._words)
        in_box, is_coordinate = tokenizer.encode("loc_", add_special_tokens=False).tolist(), list[bool]()
        with closing(request.work()) as needs:
            for need in needs:
                if isinstance(need, Compute) and need.output:
                    is_coordinate.append(tokens[-len(in_box) :] == in_box)
                    tokens += need.output.tokens
                    if len(tokens) % _BETWEEN_CHECKS == 0 and (kept := loop_start(tokens, np.array(is_coordinate))):
                        break
                yield need
        is_cut = request.result and request.result.finish_reasons[0] is not GenerationFinishReason.STOP
        shown = [token for token in tokens[:kept] if token not in request.config.stop_token_ids]
        markup = self._markup.as_doctags(tokenizer.decode(shown, skip_special_tokens=False), not (kept or is_cut))
        return _Attempt(tokens, markup, "loop" if kept else "length" if is_cut else "stop", request.metrics)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._timing[f"{stage}_ms"] = 1000 * (time.perf_counter() - start)
