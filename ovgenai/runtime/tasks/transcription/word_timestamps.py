"""Word timestamps: dynamic time warping over the cross-attention of the alignment heads."""

from itertools import groupby

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ovgenai.graphs.seq2seq import SOURCE
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.text.text_tokenizer import Detokenizer, IncrementalDetokenizer

_WITHOUT_SPACES = ("zh", "ja", "th", "lo", "my", "yue")


def token_starts(
    aligner: InferRequestPool, encoded: np.ndarray, prompt: list[int], text: list[int], length: int, smoothing: int
) -> np.ndarray:
    """The step at which each token of `text` starts, and then where the last one ends."""
    ids = np.array([prompt + text], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    scores = aligner.run(inputs | {SOURCE: encoded, "beam_idx": np.zeros(1, np.int32)})[0, :, :, :length]
    weights = np.exp(scores - scores.max(2, keepdims=True))
    weights /= weights.sum(2, keepdims=True)
    weights = (weights - weights.mean(1, keepdims=True)) / np.maximum(weights.std(1, keepdims=True), 1e-20)
    padded = np.pad(weights[:, len(prompt) - 1 :], ((0, 0), (0, 0), (smoothing // 2,) * 2), "reflect")
    smooth = sum(np.median(sliding_window_view(head, smoothing, axis=1), axis=2) for head in padded)
    return first_columns(-np.asarray(smooth, np.float64))


def first_columns(costs: np.ndarray) -> np.ndarray:
    """Dynamic time warping: where the cheapest path from the first cell to the last enters each row."""
    totals = np.full((len(costs) + 1, costs.shape[1] + 1), np.inf)
    totals[0, 0] = 0
    for row, cost in enumerate(costs, 1):
        entering = np.minimum(totals[row - 1, :-1], totals[row - 1, 1:]) + cost
        along = cost.cumsum()
        totals[row, 1:] = along + np.minimum.accumulate(entering - along)
    firsts = np.zeros(len(costs), np.int64)
    row, column = costs.shape
    while row:
        firsts[row - 1] = column - 1
        neighbours = (row - 1, column - 1), (row - 1, column), (row, column - 1)
        _, row, column = min((totals[cell], *cell) for cell in neighbours)
    return firsts


def group_words(tokens: list[int], tokenizer: Detokenizer, language: str) -> list[tuple[str, int, int, int]]:
    """Each word's text, its first token, and the token after its last letter and after its punctuation."""
    decoder = IncrementalDetokenizer(tokenizer)
    pieces = []
    start = word = 0
    for stop, token in enumerate(tokens, 1):
        if text := decoder.add(token) + (decoder.end() if stop == len(tokens) else ""):
            is_spoken = any(map(str.isalnum, text))
            word += text[0].isspace() or (is_spoken and language in _WITHOUT_SPACES)
            pieces.append((word, text, start, stop, is_spoken))
            start = stop
    words = []
    for _, run in groupby(pieces, lambda piece: piece[0]):
        _, texts, starts, stops, spoken = zip(*run, strict=True)
        last_letter = max((stop for stop, is_spoken in zip(stops, spoken, strict=True) if is_spoken), default=stops[-1])
        words.append(("".join(texts), starts[0], last_letter, stops[-1]))
    return words
