"""The integers of GGUF's block formats. The library gives the values, and only their scales are read here."""

from collections.abc import Callable

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

from ovgenai.graphs.matrices import Integers

_Grid = tuple[np.ndarray, np.ndarray]
"""The scale of each group in a block, and the value of its level 0."""


def _half(blocks: np.ndarray, start: int) -> np.ndarray:
    return blocks[:, start : start + 2].copy().view(np.float16).astype(np.float32)


def _centred(zero: int) -> Callable[[np.ndarray], _Grid]:
    return lambda blocks: (_half(blocks, 0), -zero * _half(blocks, 0))


def _with_minimum(blocks: np.ndarray) -> _Grid:
    return _half(blocks, 0), _half(blocks, 2)


def _q2_k(blocks: np.ndarray) -> _Grid:
    return _half(blocks, 80) * (blocks[:, :16] & 15), -_half(blocks, 82) * (blocks[:, :16] >> 4)


def _q4_k(blocks: np.ndarray) -> _Grid:
    scales, minima = quants.Q4_K.get_scale_min(blocks[:, 4:16].copy())
    return _half(blocks, 0) * scales, -_half(blocks, 2) * minima


def _q6_k(blocks: np.ndarray) -> _Grid:
    scales = _half(blocks, 208) * blocks[:, 192:208].view(np.int8)
    return scales, -32 * scales


_FORMATS: dict[str, tuple[int, Callable[[np.ndarray], _Grid]]] = {
    **{"Q4_0": (4, _centred(8)), "Q5_0": (5, _centred(16)), "Q8_0": (8, _centred(128))},
    **{"Q4_1": (4, _with_minimum), "Q5_1": (5, _with_minimum)},
    **{"Q2_K": (2, _q2_k), "Q4_K": (4, _q4_k), "Q5_K": (5, _q4_k), "Q6_K": (6, _q6_k)},
}
"""With their bits. Any other has no even grid or no scales that are read here, and is rounded again."""


def integers(data: np.ndarray, kind: int) -> Integers | None:
    """`data` is the bytes of some rows."""
    if (form := GGMLQuantizationType(kind)).name not in _FORMATS:
        return None
    bits, read = _FORMATS[form.name]
    scales, lowest = (part.reshape(len(data), -1, 1) for part in read(data.reshape(-1, GGML_QUANT_SIZES[form][1])))
    # A group of equal values has no scale. Any will do, and its own value keeps the zero point whole.
    scales = np.where(scales != 0, scales, np.where(lowest != 0, -lowest, np.float32(1)))
    values = quants.dequantize(data, form).reshape(*scales.shape[:2], -1)
    levels = np.rint((values - lowest) / scales).clip(0, 2**bits - 1).astype(np.uint8)
    return Integers(levels, scales, -lowest / scales, bits)
