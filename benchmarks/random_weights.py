"""Writes the safetensors files of a random checkpoint, one tensor at a time."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

_SHARD_BYTES = 4 * 10**9
_BLOCK_VALUES = 262139  # A prime, so that tiling it repeats no row of any matrix.

Shape = tuple[int, ...]


def _nbytes(shape: Shape) -> int:
    return 2 * math.prod(shape)


def _write_shard(path: Path, shapes: dict[str, Shape], rng: np.random.Generator) -> None:
    """Stream a safetensors file; the library's writer wants every tensor in memory at once."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, offset + _nbytes(shape)]}
        offset += _nbytes(shape)
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name, shape in shapes.items():
            # Every tensor gets its own block: OpenVINO stores equal constants once, which would flatter the export.
            is_norm_scale = len(shape) == 1 and name.endswith(".weight")
            values = rng.normal(float(is_norm_scale), 0.02, min(math.prod(shape), _BLOCK_VALUES)).astype(np.float32)
            block = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
            for remaining in range(_nbytes(shape), 0, -len(block)):
                file.write(block[:remaining])


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")


def write_weights(folder: Path, tensors: Iterable[tuple[str, Shape]]) -> None:
    shards: dict[int, dict[str, Shape]] = {}
    total = 0
    for name, shape in tensors:
        shards.setdefault(total // _SHARD_BYTES, {})[name] = shape
        total += _nbytes(shape)
    rng = np.random.default_rng(0)
    weight_map: dict[str, str] = {}
    for number, shapes in enumerate(shards.values(), 1):
        path = folder / f"model-{number:05}-of-{len(shards):05}.safetensors"
        _write_shard(path, shapes, rng)
        weight_map |= dict.fromkeys(shapes, path.name)
    write_json(folder / "model.safetensors.index.json", {"metadata": {"total_size": total}, "weight_map": weight_map})
