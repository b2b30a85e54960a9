"""The parts that vision transformers share, and the CLIP and SigLIP towers that are made of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino.opset15 as op

from ovgenai.graphs.blocks import MASKED, activation, join_heads, layer_norm, linear, mlp, rotate, split_heads
from ovgenai.graphs.fusion import PIXEL_VALUES
from ovgenai.graphs.ops import Node, arange, dim, f32, i64, parameter, permute, pick, reshape, shape, unsqueeze, width
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings


def embed_patches(planes: Node, weights: Weights, side: int, patch: int, hidden: int, *, bias: bool = True) -> Node:
    """The patch convolution on square pictures, as a MatMul: `[N, 3, side, side]` to `[N, patches, hidden]`."""
    count = side // patch
    if side % patch:
        planes = op.slice(planes, i64([0, 0]), i64([count * patch] * 2), i64([1, 1]), i64([2, 3]))
    return _project_patches(reshape(planes, 0, 3, count, patch, count, patch), weights, count**2, patch, hidden, bias)


def embed_patch_grid(planes: Node, weights: Weights, grid: Node, patch: int, hidden: int) -> Node:
    """The same on pictures of any shape. `grid` is their size in patches."""
    cells = reshape(planes, 0, 3, pick(grid, [0]), patch, pick(grid, [1]), patch)
    return _project_patches(cells, weights, -1, patch, hidden, True)


def _project_patches(cells: Node, weights: Weights, count: int, patch: int, hidden: int, bias: bool) -> Node:
    rows = reshape(permute(cells, 0, 2, 4, 1, 3, 5), 0, count, 3 * patch * patch)
    return linear(rows, weights.at_least("f16"), hidden, bias=bias)


def clip_layer(
    x: Node, weights: Weights, config: Settings, mask: Node | None = None, tables: tuple[Node, Node] | None = None
) -> Node:
    """One encoder layer of CLIP or SigLIP. `mask` is added to the attention scores, and `tables` are RoPE's."""
    eps = config.get("layer_norm_eps", float)
    heads = config.count("num_attention_heads")
    normed = layer_norm(x, weights / "layer_norm1", eps)
    attention = weights / "self_attn"
    q, k, v = (split_heads(linear(normed, attention / f"{name}_proj", width(x)), heads) for name in "qkv")
    q, k = (rotate(q, *tables), rotate(k, *tables)) if tables else (q, k)
    x = x + linear(join_heads(op.scaled_dot_product_attention(q, k, v, mask)), attention / "out_proj", width(x))
    act = activation(config, "hidden_act", "gelu_pytorch_tanh")
    inner = config.count("intermediate_size")
    return x + mlp(layer_norm(x, weights / "layer_norm2", eps), weights / "mlp.fc1", weights / "mlp.fc2", inner, act)


def in_blocks(table: Node, side: int) -> Node:
    """A `[rows, columns]` table as `[blocks, side * side]`, blocks and their cells both in reading order."""
    blocks = permute(reshape(table, -1, side, dim(table, 1) / i64(side), side), 0, 2, 1, 3)
    return reshape(blocks, -1, side * side)


def from_blocks(cells: Node, grid: Node, side: int) -> Node:
    """The inverse of `in_blocks`, for a table of the size `grid`."""
    return reshape(permute(reshape(cells, -1, pick(grid, [1]) / i64(side), side, side), 0, 2, 1, 3), grid)


def merge_order_places(grid: Node, merge: int) -> tuple[Node, Node]:
    """The row and the column of each patch, when patches come block by block."""
    rows, columns = (unsqueeze(arange(pick(grid, [axis])), 1 - axis) for axis in (0, 1))
    rows, columns = (reshape(in_blocks(op.broadcast(places, grid), merge), -1) for places in (rows, columns))
    return rows, columns


def stretched_positions(table: np.ndarray, grid: Node, merge: int, *, antialias: bool) -> Node:
    """A square table of learned positions, resized bilinearly to `grid`, with a row for each patch in merge order."""
    side = math.isqrt(len(table))
    size = table.shape[1]

    def shares(axis: int) -> Node:
        """The weight of each entry in each place. Distances are in integers, which stay exact in bf16."""
        length = pick(grid, [axis])
        centres = unsqueeze(arange(length) * i64(2 * side) + i64(side), 1)
        reach = (op.maximum(length, i64(side)) if antialias else length) * i64(2)
        weights = op.convert(op.maximum(reach - op.abs(i64(range(1, 2 * side, 2)) * length - centres), i64(0)), "f32")
        return weights / op.reduce_sum(weights, i64([1]), keep_dims=True)

    rows = op.matmul(shares(0), f32(table.reshape(side, -1)), False, False)
    whole = reshape(op.matmul(shares(1), reshape(rows, 0, side, size), False, False), -1, size)
    row, column = merge_order_places(grid, merge)
    return pick(whole, row * pick(grid, [1]) + column)


def naflex_states(patches: Node, grid: Node, merge: int, tower: Weights, config: Settings) -> Node:
    """The last hidden state of a SigLIP 2 tower that takes a picture of any shape, as a row for each patch."""
    hidden = config.count("hidden_size")
    embeddings = (tower / "embeddings").at_least("f16")
    table = embeddings.array("position_embedding.weight", config.count("num_patches"), hidden)
    x = linear(unsqueeze(patches, 0), embeddings / "patch_embedding", hidden)
    x = x + stretched_positions(table, grid, merge, antialias=True)
    for index in range(config.count("num_hidden_layers")):
        x = clip_layer(x, tower / "encoder.layers" / index, config)
    return layer_norm(x, tower / "post_layernorm", config.get("layer_norm_eps", float))


class Windows:
    """Attention within square windows of patches, run as a batch, so that no mask spans the picture."""

    def __init__(self, grid: Node, merge: int, side: int) -> None:
        padded = (grid + i64(side - 1)) / i64(side) * i64(side)
        index = from_blocks(arange(op.reduce_prod(grid, i64([0]), keep_dims=True)), grid, merge)
        members = in_blocks(op.pad(index, i64([0, 0]), padded - grid, "constant", i64(-1)), side)
        self._members = op.maximum(members, i64(0))
        self._mask = unsqueeze(op.select(op.less(members, i64(0)), f32(MASKED), f32(0)), 1, 2)
        slots = from_blocks(arange(op.reduce_prod(padded, i64([0]), keep_dims=True)), padded, side)
        self._slots = reshape(in_blocks(op.slice(slots, i64([0, 0]), grid, i64([1, 1])), merge), 1, -1)

    def attend(self, q: Node, k: Node, v: Node) -> Node:
        """Attention from `[1, heads, patches, size]` each, to `[1, patches, heads * size]`."""
        q, k, v = (permute(pick(op.squeeze(x, i64([0])), self._members, axis=1), 1, 0, 2, 3) for x in (q, k, v))
        y = join_heads(op.scaled_dot_product_attention(q, k, v, self._mask))
        return pick(reshape(y, -1, width(y)), self._slots)


CLIP = "clip_vision_model"
SIGLIP = "siglip_vision_model"
_SHARED = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
SIGLIP_DEFAULTS = _SHARED | {"image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6}
_DEFAULTS: dict[str, dict[str, Any]] = {
    CLIP: _SHARED | {"image_size": 224, "patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    SIGLIP: SIGLIP_DEFAULTS,
}
TOWERS = ("vision_tower.vision_model", "model.vision_tower.vision_model", "model.vision_tower", "vision_tower")
"""Where releases of transformers save a tower."""
CLIP_NORMALISATION = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


class ClipTower:
    def __init__(self, config: Settings, *kinds: str) -> None:
        """`kinds` are the model types that the family may have; the first is the default."""
        kind = config.choice("model_type", *kinds)
        config.choice("num_channels", 3)
        self.config = config = config.with_defaults(_DEFAULTS[kind])
        self.has_class_token = kind == CLIP
        self.side = config.count("image_size")
        self.patches = self.side // config.count("patch_size")
        """The number of patches along a side."""
        self.depth = config.count("num_hidden_layers")
        self.eps = config.get("layer_norm_eps", float)

    def pixels(self) -> Node:
        return parameter(PIXEL_VALUES, [-1, 3, self.side, self.side], "f32")

    def hidden_states(self, pixels: Node, weights: Weights, wanted: Sequence[int]) -> list[Node]:
        """The `wanted` hidden states.

        They are counted as in transformers: 0 is the embeddings and -1 the last layer. Later layers are not built.
        """
        states = [self._embed(pixels, weights)]
        for index in range(self._needed(wanted)):
            states.append(clip_layer(states[-1], weights / "encoder.layers" / index, self.config))
        return [states[index % (self.depth + 1)] for index in wanted]

    def last_hidden_state(self, pixels: Node, weights: Weights) -> Node:
        """SigLIP's last hidden state, which is normed."""
        return layer_norm(self.hidden_states(pixels, weights, [-1])[0], weights / "post_layernorm", self.eps)

    def unused_tensors(self, wanted: Sequence[int] = (-1,)) -> str:
        """A pattern for those that come after the `wanted` hidden states."""
        layers = [rf"encoder\.layers\.{index}" for index in range(self._needed(wanted), self.depth)]
        return rf"(vision_model|vision_tower|vit)\.({'|'.join(['post_layernorm', 'head', *layers])})\."

    def _needed(self, wanted: Sequence[int]) -> int:
        return max(index % (self.depth + 1) for index in wanted)

    def _embed(self, pixels: Node, tower: Weights) -> Node:
        hidden = self.config.count("hidden_size")
        patch = self.config.count("patch_size")
        weights = tower / "embeddings"
        x = embed_patches(pixels, weights / "patch_embedding", self.side, patch, hidden, bias=not self.has_class_token)
        if self.has_class_token:
            first = op.broadcast(f32(weights.array("class_embedding", hidden)), shape(dim(x, 0), 1, hidden))
            x = op.concat([first, x], 1)
        x = x + f32(weights.array("position_embedding.weight", self.patches**2 + self.has_class_token, hidden)[None])
        return layer_norm(x, tower / "pre_layrnorm", self.eps) if self.has_class_token else x  # sic
