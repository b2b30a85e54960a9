"""Finds the language of a window, and the pause in it where the speakers change to another.

Whisper writes a window in one language: what is said in another is left out, or translated loosely.
"""

from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ovgenai.graphs.silero import RATE
from ovgenai.runtime.decoding.sampling import log_softmax
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.transcription.model import WhisperModel
from ovgenai.runtime.tasks.transcription.voice_activity import Interval
from ovgenai.runtime.tasks.transcription.windows import AudioWindow

_SHORTEST = 1.5 * RATE
"""Fewer samples of speech do not tell their language."""
_CLEAR = 0.5
"""A window is searched for a change only if one of its phrases has a language of this probability."""
_CLOSE = 0.2
"""A new language's rivals have at least this share of its probability."""
_SURE = 0.3
"""The probability that a new language needs."""
_ODDS = 6
"""A new language must be so many times as likely as the one before it."""


class Passage(NamedTuple):
    """The start of a window, as far as it is in one language."""

    window: AudioWindow
    encoded: np.ndarray
    languages: list[str]
    """The likeliest first. There are several where it is unclear which one the speakers changed to."""


class _Guess(NamedTuple):
    """The probability of each language."""

    chances: dict[str, float]

    @property
    def best(self) -> str:
        return max(self.chances, key=self.chances.__getitem__)

    def overrules(self, language: str) -> bool:
        return self.chances[self.best] > max(_SURE, _ODDS * self.chances[language])

    def after(self, language: str | None) -> list[str]:
        """The languages that it may be in, the likeliest first, where that one was spoken before."""
        if language is None:
            return [self.best]
        if not self.overrules(language):
            return [language]
        ranked = sorted(self.chances, key=self.chances.__getitem__, reverse=True)
        return [code for code in ranked if self.chances[code] >= _CLOSE * self.chances[self.best]]


@dataclass
class LanguageDetector:
    model: WhisperModel
    metrics: PerfMetrics

    def first_passage(self, window: AudioWindow, before: str | None) -> Passage:
        """`before` is the language of the window before, which stays unless this one is clearly in another."""
        return self._first_passage(window, self.model.encode(window.samples, self.metrics), before)

    def _first_passage(self, window: AudioWindow, encoded: np.ndarray, before: str | None) -> Passage:
        if before and window.spoken(Interval(0, len(window.samples))) < _SHORTEST:
            return Passage(window, encoded, [before])
        for change, end in pairwise(self._run_ends(window, encoded)):
            following = self._guess(self.model.encode(window.samples[change:end], self.metrics))
            opening = self.model.encode(window.samples[:change], self.metrics)
            first = self._guess(opening)
            stands_apart = first.best == before or first.overrules(following.best)
            if stands_apart and following.overrules(first.after(before)[0]):
                return self._first_passage(window.until(change), opening, before)
        return Passage(window, encoded, self._guess(encoded).after(before))

    def _run_ends(self, window: AudioWindow, encoded: np.ndarray) -> list[int]:
        """Where each run of phrases ends that seem to be in the window's clearest language, or that seem not to.

        A phrase is judged by its own rows of `encoded`, which is rough but takes no further pass of the encoder.
        """
        step = self.model.family.step
        phrases = window.phrases(_SHORTEST)
        if len(phrases) == 1:
            return []
        guesses = {phrase: self._guess(encoded[:, phrase.start // step : phrase.end // step]) for phrase in phrases}
        clearest = max(guesses.values(), key=lambda guess: guess.chances[guess.best])
        if clearest.chances[clearest.best] < _CLEAR:
            return []
        runs = groupby(phrases, lambda phrase: guesses[phrase].best == clearest.best)
        return [max(phrase.end for phrase in run) for _, run in runs]

    def _guess(self, encoded: np.ndarray) -> _Guess:
        """The language probabilities of an encoded window. A prompt would sway them, so it gets none."""
        vocabulary = self.model.vocabulary
        with self.metrics.timing("language_detection"):
            [sequence] = self.model.begin([encoded], [vocabulary.start])
        assert sequence.logits is not None
        chances = np.exp(log_softmax(sequence.logits[list(vocabulary.languages.values())]))
        self.model.engine.release(sequence)
        return _Guess(dict(zip(vocabulary.languages, chances.tolist(), strict=True)))
