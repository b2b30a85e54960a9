"""Layers that every family is built from. Norms and RoPE keep the exact forms that the plugins fuse."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import openvino.opset15 as op
from openvino.utils.node_factory import NodeFactory

from ovgenai.graphs.ops import END, Node, f32, i64, named, permute, pick, reshape, take, width
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

Activation: TypeAlias = Callable[[Node], Node]

MASKED = -65504.0
"""The value added to the scores of keys that may not be attended to: the lowest value that is finite in f16 too."""
REORDERED = "/reordered"
"""Ends the name of a Gather that puts a projection's inputs in the order of its quantised columns."""


def gelu(x: Node) -> Node:
    return op.gelu(x, "ERF")


def silu(x: Node) -> Node:
    """SiLU. `op.swish` adds an input for beta, with which the CPU plugin does not recognise a block of experts."""
    return NodeFactory("opset4").create("Swish", [x.output(0)])


_ACTIVATIONS: dict[str, Activation] = {
    "silu": silu,
    "swish": silu,
    "relu": lambda x: op.relu(x),
    "gelu": gelu,
    "gelu_new": lambda x: op.gelu(x, "TANH"),
    "gelu_pytorch_tanh": lambda x: op.gelu(x, "TANH"),
    "quick_gelu": lambda x: op.swish(x, f32(1.702)),
}


def activation(config: Settings, key: str, default: str) -> Activation:
    return _ACTIVATIONS[config.choice(key, *dict.fromkeys([default, *_ACTIVATIONS]))]


def _along_last_axis(values: np.ndarray, x: Node) -> Node:
    rank = x.get_output_partial_shape(0).rank.get_length()
    return f32(values.reshape(*[1] * (rank - 1), -1))


def linear(
    x: Node, weights: Weights, out: int, *, bias: bool = True, part: range | None = None, transposed: bool = False
) -> Node:
    """A linear layer.

    `part` takes some outputs of a joined projection. The MatMul has the module's name, for adapters to find.
    """
    stored = weights.stored(out, width(x), part=part, transposed=transposed)
    if stored.order is not None:
        x = pick(x, stored.order, axis=-1)
        x.set_friendly_name(f"{weights.path}{REORDERED}")
    y = op.matmul(x, stored(), False, True)
    y.set_friendly_name(weights.path if part is None else f"{weights.path}[{part.start}:{part.stop}]")
    return y + _along_last_axis(weights.array("bias", out)[part or range(out)], y) if bias else y


def joined_linear(
    x: Node, weights: Weights, widths: list[int], *, bias: bool = True, transposed: bool = False
) -> list[Node]:
    """The outputs of a module that holds several projections, such as Q, K and V."""
    ends = np.cumsum(widths).tolist()
    parts = [range(end - size, end) for size, end in zip(widths, ends, strict=True)]
    return [linear(x, weights, ends[-1], bias=bias, part=part, transposed=transposed) for part in parts]


def conv1d(
    x: Node,
    weights: Weights,
    out: int,
    size: int,
    *,
    stride: int = 1,
    pads: tuple[int, int] = (0, 0),
    dilation: int = 1,
    groups: int = 1,
) -> Node:
    """A convolution on `[batch, channels, time]`, with a bias."""
    inputs = x.get_output_partial_shape(0)[1].get_length() // groups
    form = (out, inputs, size) if groups == 1 else (groups, out // groups, inputs, size)
    kernel = reshape(weights.at_least("f16").matrix(out, inputs * size), *form)
    y = (op.convolution if groups == 1 else op.group_convolution)(x, kernel, [stride], pads[:1], pads[1:], [dilation])
    return y + f32(weights.array("bias", out).reshape(1, -1, 1))


def mlp(x: Node, up: Weights, down: Weights, inner: int, act: Activation, out: int | None = None) -> Node:
    return linear(act(linear(x, up, inner)), down, out or width(x))


def gated_mlp(x: Node, weights: Weights, inner: int, act: Activation, *, bias: bool) -> Node:
    if "gate_up_proj.weight" in weights:
        gate, up = joined_linear(x, weights / "gate_up_proj", [inner, inner], bias=bias)
    else:
        gate, up = (linear(x, weights / name, inner, bias=bias) for name in ("gate_proj", "up_proj"))
    return linear(act(gate) * up, weights / "down_proj", width(x), bias=bias)


def rms_norm(x: Node, weights: Weights | None, eps: float, offset: float = 0.0) -> Node:
    """RMSNorm. Without `weights` it has no gain."""
    mean_square = op.reduce_mean(op.power(x, f32(2)), i64([-1]), keep_dims=True)
    normed = x * op.power(op.sqrt(mean_square + f32(eps)), f32(-1))
    return normed * _along_last_axis(weights.array("weight", width(x)) + offset, x) if weights else normed


def layer_norm(x: Node, weights: Weights, eps: float, *, bias: bool = True) -> Node:
    gain = _along_last_axis(weights.array("weight", width(x)), x)
    shift = _along_last_axis(weights.array("bias", width(x)), x) if bias else None
    y = op.mvn(x, i64([-1]), True, eps, "inside_sqrt") * gain
    return y if shift is None else y + shift


def embedding(ids: Node, weights: Weights, count: int, size: int) -> Node:
    return named(op.gather(weights.at_least("int8").matrix(count, size), ids, i64(0)), weights.path)


def vocabulary_logits(x: Node, weights: Weights, count: int) -> Node:
    return linear(x, weights.at_least("int8"), count, bias=False)


def soft_cap(x: Node, cap: float) -> Node:
    return op.tanh(x * f32(1 / cap)) * f32(cap)


def split_heads(x: Node, heads: int) -> Node:
    """Reshapes `[batch, tokens, heads * size]` to `[batch, heads, tokens, size]`."""
    return permute(reshape(x, 0, 0, heads, width(x) // heads), 0, 2, 1, 3)


def join_heads(x: Node) -> Node:
    _, heads, _, size = x.get_output_partial_shape(0)
    return reshape(permute(x, 0, 2, 1, 3), 0, 0, heads.get_length() * size.get_length())


def rotate(x: Node, cos: Node, sin: Node) -> Node:
    """Rotary embedding of the first `width(cos)` values of each head. All three have rank 4."""
    if width(cos) < width(x):
        return op.concat([rotate(take(x, 0, width(cos), 3), cos, sin), take(x, width(cos), END, 3)], -1)
    half = width(x) // 2
    return x * cos + op.concat([take(x, half, END, 3) * f32(-1), take(x, 0, half, 3)], -1) * sin
