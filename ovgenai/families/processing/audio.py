"""The base class of a language model's audio input: its segments and its encoder."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import openvino as ov

from ovgenai.graphs.weights import Weights

RATE = 16000
OVERLAP = "overlap"


class AudioSegment(NamedTuple):
    """The samples of one encoder call."""

    start: int
    stop: int
    overlap: int
    """How many tokens at its start are only context, and belong to the segment before."""
    tokens: int
    """The number of tokens that the segment gives."""


class AudioFamily(ABC):
    tag: str
    """What tags a recording in a prompt. `{}` is its number, from 1."""
    shortest: int
    """The samples that make one token."""

    @abstractmethod
    def plan(self, samples: int) -> list[AudioSegment]: ...

    @abstractmethod
    def graph(self, weights: Weights, hidden_size: int) -> ov.Model:
        """The audio encoder's graph, from a segment's `samples` and `overlap`, through `input_features`, to
        `embeddings`.

        Those are `[modes, tokens, hidden]`, for each of the family's `modes`.
        """
