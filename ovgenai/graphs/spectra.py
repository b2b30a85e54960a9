"""Mel spectrograms as graph operations. They need f32."""

import numpy as np
import openvino.opset15 as op

from ovgenai.graphs.ops import Node, arange, dim, f32, i64, pick, take, unsqueeze

SAMPLES = "samples"
FEATURES = "input_features"


def hann(length: int) -> np.ndarray:
    """The periodic one."""
    return np.hanning(length + 1)[:-1]


def reflected(samples: Node, count: int) -> Node:
    return op.pad(samples, i64([0, count]), i64([0, count]), "reflect")


def framed(samples: Node, length: int, hop: int) -> Node:
    """Cuts `[batch, samples]` to `[batch, frames, length]`; only whole frames."""
    starts = arange((dim(samples, 1) - i64(length - hop)) / i64(hop)) * i64(hop)
    return pick(samples, unsqueeze(starts, 1) + i64([range(length)]), axis=1)


def emphasised(frames: Node, length: int, factor: float) -> Node:
    """Pre-emphasis within each frame, as Kaldi does it: the first sample is its own predecessor."""
    return frames - pick(frames, [0, *range(length - 1)], axis=2) * f32(factor)


def power_spectrum(frames: Node, window: np.ndarray, size: int) -> Node:
    """The power spectrum, `[batch, frames, size // 2 + 1]`.

    A MatMul, which every device has and which is quick at these sizes.
    """
    angles = 2 * np.pi / size * np.outer(range(size // 2 + 1), range(len(window)))
    parts = op.matmul(frames, f32(np.vstack([np.cos(angles), np.sin(angles)]) * window), False, True)
    squares = parts * parts
    return take(squares, 0, len(angles), 2) + take(squares, len(angles), 2 * len(angles), 2)


def kaldi_filters(rate: int, size: int, bands: int, lowest: float, highest: float) -> np.ndarray:
    """Kaldi's mel filters, `[bands, size // 2 + 1]`: triangles of height 1 on the mel scale itself."""
    edges = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2)
    mels = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)
    return np.array([np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(bands)])


def slaney_filters(rate: int, size: int, bands: int, highest: float) -> np.ndarray:
    """Mel filters, `[bands, size // 2 + 1]` from 0 to `highest` Hz, on Slaney's scale and of equal area."""
    knee = 15.0
    step = np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(highest / 1000) / step, bands + 2)
    edges = np.where(mels < knee, mels * 1000 / knee, 1000 * np.exp((mels - knee) * step))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.array(triangles) * 2 / (edges[2:] - edges[:-2])[:, None]
