"""The steps of image preprocessing, each as graph operations and as Pillow and NumPy calls.

A family writes its preprocessing once, against `PixelOps`; the fused path and the host path both come from that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import openvino.opset15 as op
from PIL import Image

from ovgenai.graphs.ops import Node, branch, dim, f32, i64, permute, pick, reshape
from ovgenai.graphs.resample import plain_cubic, resample

Frames = Any
"""`[N, H, W, 3]`: a node in the graph, an array on the host."""


class PixelOps(Protocol):
    def resize(self, frames: Frames, sizes: Any, step: int) -> Frames:
        """Resize uint8 frames to row `step` of the plan's `sizes`."""

    def split(self, frames: Frames, side: int) -> Frames:
        """Cut frames into square tiles, in reading order."""

    def join(self, parts: Sequence[Frames]) -> Frames: ...

    def normalise(self, frames: Frames, scale: np.ndarray, shift: np.ndarray) -> Frames:
        """`frames * scale + shift` as f32 `[N, 3, H, W]`."""

    def patches(self, planes: Frames, patch: int, merge: int, depth: int) -> tuple[Frames, Any]:
        """One picture or `depth` video frames as rows of patches in merge order, and the patch grid's size."""


@dataclass(frozen=True)
class GraphOps:
    kernel: Image.Resampling | None
    """None is the plain cubic of `resize="fast"`."""
    width_first: bool = False

    def resize(self, frames: Node, sizes: Node, step: int) -> Node:
        size = pick(sizes, step)
        return (
            plain_cubic(frames, size)
            if self.kernel is None
            else resample(frames, size, self.kernel, width_first=self.width_first)
        )

    def split(self, frames: Node, side: int) -> Node:
        rows = reshape(frames, -1, side, dim(frames, 2) / i64(side), side * 3)
        return reshape(permute(rows, 0, 2, 1, 3), -1, side, side, 3)

    def join(self, parts: Sequence[Node]) -> Node:
        return op.concat(list(parts), 0)

    def normalise(self, frames: Node, scale: np.ndarray, shift: np.ndarray) -> Node:
        planes = permute(op.convert(frames, "f32"), 0, 3, 1, 2)
        return planes * f32(scale.reshape(1, 3, 1, 1)) + f32(shift.reshape(1, 3, 1, 1))

    def patches(self, planes: Node, patch: int, merge: int, depth: int) -> tuple[Node, Node]:
        grid = dim(planes, 2, 3) / i64(patch)
        rows, columns = (pick(grid, [axis]) / i64(merge) for axis in (0, 1))
        is_picture = op.equal(dim(planes, 0), i64([1]))
        clip = branch(
            is_picture,
            [planes],
            lambda picture: op.tile(picture, i64([depth, 1, 1, 1])),
            lambda frames: op.concat([pick(frames, [time]) for time in range(depth)], 0),
        )
        # Two transposes, since the GPU plugin stops at eight axes: first by place, then channel before time.
        cells = permute(reshape(clip, 1, depth * 3, rows, merge, patch, columns, merge, patch), 0, 2, 5, 3, 6, 1, 4, 7)
        cells = permute(reshape(cells, -1, depth, 3, patch * patch), 0, 2, 1, 3)
        return reshape(cells, -1, 3 * depth * patch * patch), grid


@dataclass(frozen=True)
class HostOps:
    kernel: Image.Resampling
    width_first: bool = False

    def resize(self, frames: np.ndarray, sizes: np.ndarray, step: int) -> np.ndarray:
        height, width = sizes[step].tolist()
        images = [Image.fromarray(frame) for frame in frames]
        if self.width_first:
            images = [image.resize((width, image.height), self.kernel) for image in images]
        return np.stack([np.asarray(image.resize((width, height), self.kernel)) for image in images])

    def split(self, frames: np.ndarray, side: int) -> np.ndarray:
        return frames.reshape(-1, side, frames.shape[2] // side, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3)

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)

    def normalise(self, frames: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((frames * scale + shift).transpose(0, 3, 1, 2))

    def patches(self, planes: np.ndarray, patch: int, merge: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
        grid = np.array(planes.shape[2:], np.int64) // patch
        clip = np.broadcast_to(planes, (depth, *planes.shape[1:]))
        cells = clip.reshape(depth, 3, grid[0] // merge, merge, patch, grid[1] // merge, merge, patch)
        return cells.transpose(2, 5, 3, 6, 1, 0, 4, 7).reshape(grid.prod(), -1), grid
