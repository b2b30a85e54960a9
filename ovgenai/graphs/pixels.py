"""The steps of image preprocessing, each as graph operations and as Pillow and NumPy calls.

A family writes its preprocessing once, against `PixelOps`; the fused path and the host path both come from that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import openvino.opset15 as op
from PIL import Image

from ovgenai.graphs.ops import Node, branch, dim, f32, i64, permute, pick, reshape, shape, take
from ovgenai.graphs.resample import plain_cubic, resample, unrounded_cubic

Frames = Any
"""`[N, H, W, 3]`: a node in the graph, an array on the host."""
Colour = tuple[int, int, int]


class PixelOps(Protocol):
    def resize(self, frames: Frames, sizes: Any, step: int, *, as_landscape: bool = False) -> Frames:
        """Resize uint8 frames to row `step` of the plan's `sizes`. `as_landscape` transposes portraits meanwhile."""

    def overview(self, frames: Frames, side: int) -> Frames:
        """Squeeze frames into f32 squares by PyTorch's bicubic: no antialiasing, rounding or clamping."""

    def as_f32(self, frames: Frames) -> Frames: ...

    def window(self, frames: Frames, sizes: Any, step: int, fill: Colour) -> Frames:
        """Crop and pad to the rectangle whose top left corner is row `step` of `sizes`, and whose size is the next."""

    def corner(self, frames: Frames, sizes: Any, step: int) -> Frames:
        """The top left part, whose size is row `step` of `sizes`."""

    def split(self, frames: Frames, side: int) -> Frames:
        """Cut frames into square tiles, in reading order."""

    def cut(self, frames: Frames, sizes: Any, step: int) -> Frames:
        """The same, into tiles whose size is row `step` of `sizes`."""

    def join(self, parts: Sequence[Frames]) -> Frames: ...

    def normalise(self, frames: Frames, scale: np.ndarray, shift: np.ndarray) -> Frames:
        """`frames * scale + shift` as f32 `[N, 3, H, W]`."""

    def patches(self, planes: Frames, patch: int, merge: int, depth: int) -> tuple[Frames, Any]:
        """One picture or `depth` video frames as rows of patches in merge order, and the patch grid's size."""


@dataclass(frozen=True)
class GraphOps:
    kernel: Image.Resampling | None
    """The resize filter. None is the plain cubic of `resize="fast"`."""
    width_first: bool = False

    def resize(self, frames: Node, sizes: Node, step: int, *, as_landscape: bool = False) -> Node:
        size = pick(sizes, step)
        if self.kernel is None:
            return plain_cubic(frames, size)
        return resample(frames, size, self.kernel, width_first=self.width_first, as_landscape=as_landscape)

    def overview(self, frames: Node, side: int) -> Node:
        return unrounded_cubic(frames, i64([side, side]))

    def as_f32(self, frames: Node) -> Node:
        return op.convert(frames, "f32")

    def window(self, frames: Node, sizes: Node, step: int, fill: Colour) -> Node:
        corner = pick(sizes, step)
        size = pick(sizes, step + 1)
        end = corner + size
        whole = dim(frames, 1, 2)
        zeros = i64([0, 0])
        inside = op.slice(frames, op.maximum(corner, zeros), op.minimum(end, whole), i64([1, 1]), i64([1, 2]))
        before, after = (shape(0, op.maximum(excess, zeros), 0) for excess in (zeros - corner, end - whole))

        def padded(x: Node, level: int) -> Node:
            return op.pad(x, before, after, "constant", op.constant(np.array(level, np.uint8)))

        if len(set(fill)) == 1:
            return reshape(padded(inside, fill[0]), 0, 0, 0, 3)
        planes = [padded(take(inside, channel, channel + 1, 3), level) for channel, level in enumerate(fill)]
        return reshape(op.concat(planes, 3), 0, 0, 0, 3)

    def corner(self, frames: Node, sizes: Node, step: int) -> Node:
        return op.slice(frames, i64([0, 0]), pick(sizes, step), i64([1, 1]), i64([1, 2]))

    def split(self, frames: Node, side: int) -> Node:
        rows = reshape(frames, -1, side, dim(frames, 2) / i64(side), side * 3)
        return reshape(permute(rows, 0, 2, 1, 3), -1, side, side, 3)

    def cut(self, frames: Node, sizes: Node, step: int) -> Node:
        height, width = (pick(pick(sizes, step), [axis]) for axis in (0, 1))
        rows = reshape(frames, -1, height, dim(frames, 2) / width, width * i64(3))
        return reshape(reshape(permute(rows, 0, 2, 1, 3), -1, height, width, 3), 0, 0, 0, 3)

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

    def resize(self, frames: np.ndarray, sizes: np.ndarray, step: int, *, as_landscape: bool = False) -> np.ndarray:
        if as_landscape and frames.shape[1] > frames.shape[2]:
            return self.resize(frames.swapaxes(1, 2), sizes[:, ::-1], step).swapaxes(1, 2)
        height, width = sizes[step].tolist()
        images = [Image.fromarray(frame) for frame in frames]
        if self.width_first:
            images = [image.resize((width, image.height), self.kernel) for image in images]
        return np.stack([np.asarray(image.resize((width, height), self.kernel)) for image in images])

    def overview(self, frames: np.ndarray, side: int) -> np.ndarray:
        return _cubic_rows(_cubic_rows(frames, side).swapaxes(1, 2), side).swapaxes(1, 2)

    def as_f32(self, frames: np.ndarray) -> np.ndarray:
        return frames.astype(np.float32)

    def window(self, frames: np.ndarray, sizes: np.ndarray, step: int, fill: Colour) -> np.ndarray:
        (top, left), (height, width) = sizes[step : step + 2].tolist()
        inside = frames[:, max(top, 0) : top + height, max(left, 0) : left + width]
        if inside.shape[1:3] == (height, width):
            return inside
        canvas = np.full((len(frames), height, width, 3), fill, np.uint8)
        canvas[:, max(-top, 0) :, max(-left, 0) :][:, : inside.shape[1], : inside.shape[2]] = inside
        return canvas

    def corner(self, frames: np.ndarray, sizes: np.ndarray, step: int) -> np.ndarray:
        return frames[:, : sizes[step, 0], : sizes[step, 1]]

    def split(self, frames: np.ndarray, side: int) -> np.ndarray:
        return self.cut(frames, np.array([[side, side]]), 0)

    def cut(self, frames: np.ndarray, sizes: np.ndarray, step: int) -> np.ndarray:
        height, width = sizes[step]
        rows = frames.reshape(-1, height, frames.shape[2] // width, width, 3)
        return rows.swapaxes(1, 2).reshape(-1, height, width, 3)

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)

    def normalise(self, frames: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((frames * scale + shift).transpose(0, 3, 1, 2))

    def patches(self, planes: np.ndarray, patch: int, merge: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
        grid = np.array(planes.shape[2:], np.int64) // patch
        clip = np.broadcast_to(planes, (depth, *planes.shape[1:]))
        cells = clip.reshape(depth, 3, grid[0] // merge, merge, patch, grid[1] // merge, merge, patch)
        return cells.transpose(2, 5, 3, 6, 1, 0, 4, 7).reshape(grid.prod(), -1), grid


def _cubic_rows(frames: np.ndarray, count: int) -> np.ndarray:
    """Keys' filter with a = -0.75 over the four nearest rows, the outermost of which repeat."""
    centres = (np.arange(count)[:, None] + 0.5) * frames.shape[1] / count - 0.5
    taps = np.floor(centres).astype(np.int64) + np.arange(-1, 3)
    x = np.abs(taps - centres)
    weights = np.where(x < 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (x - 1) * (x - 2) ** 2).astype(np.float32)
    return np.einsum("nrtwc,rt->nrwc", frames[:, taps.clip(0, frames.shape[1] - 1)], weights)
