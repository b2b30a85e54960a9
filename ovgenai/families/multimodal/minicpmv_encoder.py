"""MiniCPM-V's encoder: SigLIP on a tile of any shape, and a resampler that sums it up in a fixed number of tokens."""

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.blocks import join_heads, layer_norm, linear, split_heads
from ovgenai.graphs.fusion import PIXEL_VALUES
from ovgenai.graphs.ops import Node, arange, build_model, dim, f32, i64, parameter, pick, reshape, shape, unsqueeze
from ovgenai.graphs.rope import base_frequencies
from ovgenai.graphs.vit import clip_layer, embed_patch_grid
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_HEAD_SIZE = 128
_EPS = 1e-6
_LONGEST_ROUNDED = 2048
"""The longest line of patches whose buckets follow the reference's rounding.

Only a picture over 4000 times as long as it is wide has more patches in a line. Those are bucketed exactly.
"""


class SiglipResampler:
    def __init__(self, config: Settings, *, as_one_row: bool) -> None:
        """With `as_one_row`, the tower takes all of a tile's patches for one row. The resampler knows their places."""
        self._tower = tower = config.section("vision_config").with_defaults({"layer_norm_eps": 1e-6})
        tower.choice("num_channels", 3)
        self.patch = tower.count("patch_size")
        self.queries = config.count("query_num", 64)
        self._depth = tower.count("num_hidden_layers") - config.get("drop_vision_last_layer", bool, True)
        self._as_one_row = as_one_row
        hidden = config.count("hidden_size")
        if hidden % _HEAD_SIZE:
            raise config.error("hidden_size", f"is {hidden}, but the resampler's heads take {_HEAD_SIZE} each")

    def build(self, weights: Weights, hidden_size: int) -> ov.Model:
        pixels = parameter(PIXEL_VALUES, [-1, 3, -1, -1], "f32")
        grid = dim(pixels, 2, 3) / i64(self.patch)
        x = self._resample(self._tower_states(pixels, grid, weights / "vpm"), grid, weights / "resampler", hidden_size)
        return build_model("encoder", {"embeddings": reshape(x, -1, hidden_size)}, [pixels])

    def _tower_states(self, pixels: Node, grid: Node, weights: Weights) -> Node:
        tower = self._tower
        hidden = tower.count("hidden_size")
        trained = tower.count("image_size") // self.patch
        if self._as_one_row:
            places = buckets(op.reduce_prod(grid, i64([0]), keep_dims=True), trained)
        else:
            rows, columns = (buckets(pick(grid, [axis]), trained) for axis in (0, 1))
            places = unsqueeze(rows * i64(trained), 1) + columns
        table = (weights / "embeddings.position_embedding").at_least("f16").matrix(trained**2, hidden)
        x = embed_patch_grid(pixels, weights / "embeddings.patch_embedding", grid, self.patch, hidden)
        x = x + pick(table, reshape(places, 1, -1))
        for index in range(self._depth):
            x = clip_layer(x, weights / "encoder.layers" / index, tower)
        return layer_norm(x, weights / "post_layernorm", tower.get("layer_norm_eps", float))

    def _resample(self, x: Node, grid: Node, weights: Weights, size: int) -> Node:
        if self._tower.count("hidden_size") != size:
            x = linear(x, weights / "kv_proj", size, bias=False)
        x = layer_norm(x, weights / "ln_kv", _EPS)
        attention = weights / "attn"
        queries = op.broadcast(f32(weights.array("query", self.queries, size)), shape(dim(x, 0), self.queries, size))
        biases = attention.array("in_proj_bias", 3 * size).reshape(3, 1, 1, size)

        def heads(index: int, source: Node) -> Node:
            part = range(index * size, (index + 1) * size)
            matrix = attention.matrix(3 * size, size, part=part, name="in_proj_weight")
            return split_heads(op.matmul(source, matrix, False, True) + f32(biases[index]), size // _HEAD_SIZE)

        q, k, v = map(heads, range(3), [layer_norm(queries, weights / "ln_q", _EPS), x + _sines(grid, size), x])
        x = linear(join_heads(op.scaled_dot_product_attention(q, k, v)), attention / "out_proj", size)
        x = layer_norm(x, weights / "ln_post", _EPS)
        return op.matmul(x, weights.matrix(size, size, transposed=True, name="proj"), False, True)


def _sines(grid: Node, size: int) -> Node:
    """`[1, patches, size]`: the sines and cosines of each patch's column, and then those of its row."""
    frequencies = f32(base_frequencies(size // 2, 10000.0)[None])
    halves = []
    for axis in (1, 0):
        angles = unsqueeze(arange(pick(grid, [axis]), "f32"), 1) * frequencies
        waves = unsqueeze(op.concat([op.sin(angles), op.cos(angles)], 1), 1 - axis)
        halves.append(op.broadcast(waves, shape(grid, size // 2)))
    return reshape(op.concat(halves, 2), 1, -1, size)


def buckets(count: Node, trained: int) -> Node:
    """The trained position in which each of `count` patches in a line begins. Integers suit any precision."""
    scaled = arange(count) * i64(trained)
    short = pick(op.constant(_falls_short(trained)), op.squeeze(op.minimum(count, i64(_LONGEST_ROUNDED + 1))))
    return (scaled - pick(op.convert(short, "i64"), scaled / count)) / count


def _falls_short(trained: int) -> np.ndarray:
    """`[count, bucket]`: whether the reference puts a patch that begins just on the bucket's edge into the one before.

    Its coordinates come from `torch.arange`, which rounds to f32 at every eighth value of each whole sixteen.
    """
    count, bucket = np.ogrid[1 : _LONGEST_ROUNDED + 1, :trained]
    index = bucket * count // trained
    step = (1 / count).astype(np.float32).astype(np.float64)
    start = np.where(index < count // 16 * 16, index // 8 * 8, index)
    coordinate = ((start * step).astype(np.float32) + (index - start) * step).astype(np.float32)
    short = (bucket * count % trained == 0) & (coordinate < (bucket / trained).astype(np.float32))
    return np.pad(short, ((1, 1), (0, 0))).astype(np.uint8)
