"""The graph of an encoder with RoPE: every token sees those after it too, so there is no state."""

import openvino.opset15 as op

from ovgenai.graphs.blocks import MASKED, join_heads
from ovgenai.graphs.decoder import DecoderGraph, repeated_heads
from ovgenai.graphs.ops import Node, f32, i64, permute, unsqueeze, width
from ovgenai.graphs.weights import Weights


class TwoWayGraph(DecoderGraph):
    """It takes a decoder's layers as they are. A `window` is how far a token sees to either side."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_mask = self._attention_mask
        self.inputs = [self.tokens, self.attention_mask, self.positions]

    def attend(
        self,
        layer: int,
        q: Node,
        k: Node,
        v: Node,
        *,
        window: int | None = None,
        scale: float | None = None,
        sinks: Node | None = None,
    ) -> Node:
        heads = q.get_output_partial_shape(0)[1].get_length()
        return join_heads(self._attention(q, repeated_heads(k, heads), repeated_heads(v, heads), window, scale, sinks))

    def convolve(self, layer: int, x: Node, weights: Weights, taps: int) -> Node:
        """The kernel is centred on its token. Padding counts as zeros, as what lies past either end does."""
        kernel = f32(weights.array("weight", width(x), 1, taps)[:, None])
        x = permute(x * unsqueeze(op.convert(self.attention_mask, "f32"), 2), 0, 2, 1)
        return permute(op.group_convolution(x, kernel, [1], [taps // 2], [(taps - 1) // 2], [1]), 0, 2, 1)

    def _mask(self, window: int | None) -> Node:
        visible = op.not_equal(unsqueeze(self.attention_mask, 1, 2), i64(0))
        if window is not None:
            distances = op.abs(unsqueeze(self.positions, 1, 3) - unsqueeze(self.positions, 1, 2))
            visible = op.logical_and(visible, op.less_equal(distances, i64(window)))
        return op.select(visible, f32(0), f32(MASKED))
