"""The vocoder: codes to audio. Every layer is causal and keeps its past as a state, so chunks may have any size."""

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.families.text.llama import Llama, Tables, Variant
from ovgenai.graphs.blocks import conv1d, gelu, layer_norm, linear, mlp
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import END, Node, build_model, dim, f32, i64, parameter, permute, pick, reshape, take
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_VARIANT = Variant(
    {"hidden_size": 1024, "latent_dim": 1024, "decoder_dim": 1536, "intermediate_size": 3072, "num_hidden_layers": 8}
    | {"num_attention_heads": 16, "num_key_value_heads": 16, "sliding_window": 72, "max_position_embeddings": 8000}
    | {"rms_norm_eps": 1e-5, "upsample_rates": [8, 5, 4, 3], "upsampling_ratios": [2, 2]}
)
_SINE_SQUARED = (9.8696029, -32.469578, 42.725339, -30.085608, 12.989536, -3.271389)
"""sin(pi r)^2 / r^2 as a polynomial in r^2, within 1e-7 for r up to a half. The CPU's Sin is scalar and never fused."""


class Vocoder(Llama):
    def __init__(self, config: Settings, groups: int, codebook_size: int) -> None:
        config.with_defaults({"num_quantizers": 16}).choice("num_quantizers", groups)
        config.with_defaults({"codebook_size": 2048}).choice("codebook_size", codebook_size)
        super().__init__(config, _VARIANT)
        self._groups = groups
        self._codebook_size = codebook_size

    def graph(self, weights: Weights) -> ov.Model:
        """The vocoder's graph, from `input_ids`, `[1, frames, groups]`, to `samples`, `[1, frames, samples of a
        frame]`.
        """
        config = self._config
        graph = DecoderGraph(tokens=parameter("input_ids", [-1, -1, self._groups], "i64"))
        x = self._dequantised(graph.tokens, weights / "quantizer")
        x = _causal(graph, x, weights / "pre_conv", config.count("latent_dim"), 3)
        x = _swapped(self._transformer(graph, _swapped(x), weights / "pre_transformer"))
        for index, ratio in enumerate(config.get("upsampling_ratios", list)):
            x = _upsampled(graph, x, weights / "upsample" / index / 0, _channels(x), ratio, ratio)
            x = _convnext(graph, x, weights / "upsample" / index / 1)
        x = _causal(graph, x, weights / "decoder.0", config.count("decoder_dim"), 7)
        rates = config.get("upsample_rates", list)
        for index, rate in enumerate(rates, 1):
            block = weights / "decoder" / index / "block"
            x = _upsampled(graph, _snake(x, block / 0), block / 1, _channels(x) // 2, 2 * rate, rate)
            for unit, dilation in ((block / 2, 1), (block / 3, 3), (block / 4, 9)):
                y = _causal(graph, _snake(x, unit / "act1"), unit / "conv1", _channels(x), 7, dilation=dilation)
                x = x + conv1d(_snake(y, unit / "act2"), unit / "conv2.conv", _channels(x), 1)
        x = _snake(x, weights / "decoder" / (len(rates) + 1))
        x = _causal(graph, x, weights / "decoder" / (len(rates) + 2), 1, 7)
        samples = reshape(op.clamp(x, -1, 1), dim(graph.tokens, 0, 1), -1)
        return build_model("vocoder", {"samples": samples}, graph.inputs, graph.sinks)

    def _dequantised(self, codes: Node, weights: Weights) -> Node:
        size = self._config.count("codebook_dim")
        count = self._codebook_size
        parts = []
        for name, groups in (("rvq_first", range(1)), ("rvq_rest", range(1, self._groups))):
            books = [weights / name / "vq.layers" / index / "_codebook" for index in range(len(groups))]
            usage = np.concatenate([book.array("cluster_usage", count) for book in books]).clip(min=1e-5)
            table = np.vstack([book.array("embedding_sum", count, size // 2) for book in books]) / usage[:, None]
            rows = pick(f32(table), take(codes, groups.start, groups.stop, 2) + i64(range(0, len(table), count)))
            parts.append(linear(op.reduce_sum(rows, i64([2])), weights / name / "output_proj", size, bias=False))
        return _swapped(parts[0] + parts[1])

    def _transformer(self, graph: DecoderGraph, x: Node, weights: Weights) -> Node:
        x = linear(x, weights / "input_proj", self.hidden_size)
        tables = self._ropes[0].tables(graph.positions)
        for index in range(len(self._ropes)):
            x = self._layer(graph, index, x, weights / "layers" / index, tables)
        return linear(self._norm(x, weights / "norm"), weights / "output_proj", self._config.count("latent_dim"))

    def _layer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        y = self._attention(graph, index, self._norm(x, layer / "input_layernorm"), layer / "self_attn", tables)
        x = x + y * f32(layer.array("self_attn_layer_scale.scale", self.hidden_size))
        y = self._mlp(self._norm(x, layer / "post_attention_layernorm"), layer / "mlp")
        return x + y * f32(layer.array("mlp_layer_scale.scale", self.hidden_size))


def _channels(x: Node) -> int:
    return x.get_output_partial_shape(0)[1].get_length()


def _swapped(x: Node) -> Node:
    return permute(x, 0, 2, 1)


def _after_its_past(graph: DecoderGraph, name: str, x: Node, count: int) -> Node:
    """`[1, channels, time]`, with the `count` columns before it: those of the last call, or zeros."""
    past, keep = graph.state(name, f32(np.zeros((1, _channels(x), count))))
    joined = op.concat([past, x], 2)
    keep(reshape(take(joined, -count, END, 2), 1, _channels(x), count))
    return joined


def _causal(
    graph: DecoderGraph, x: Node, weights: Weights, out: int, size: int, *, dilation: int = 1, groups: int = 1
) -> Node:
    x = _after_its_past(graph, weights.path, x, (size - 1) * dilation)
    return conv1d(x, weights / "conv", out, size, dilation=dilation, groups=groups)


def _upsampled(graph: DecoderGraph, x: Node, weights: Weights, out: int, size: int, stride: int) -> Node:
    """A transposed convolution as a MatMul. Where `size` is twice `stride`, each column overlaps the next."""
    x = x if size == stride else _after_its_past(graph, weights.path, x, 1)
    spread = reshape(linear(_swapped(x), weights / "conv", out * size, bias=False, transposed=True), 0, 0, out, size)
    if size != stride:
        spread = take(take(spread, 1, END, 1), 0, stride, 3) + take(take(spread, 0, -1, 1), stride, size, 3)
    return reshape(permute(spread, 0, 2, 1, 3), 0, out, -1) + f32(weights.array("conv.bias", out).reshape(1, -1, 1))


def _convnext(graph: DecoderGraph, x: Node, weights: Weights) -> Node:
    size = _channels(x)
    y = layer_norm(_swapped(_causal(graph, x, weights / "dwconv", size, 7, groups=size)), weights / "norm", 1e-6)
    y = mlp(y, weights / "pwconv1", weights / "pwconv2", 4 * size, gelu) * f32(weights.array("gamma", size))
    return x + _swapped(y)


def _snake(x: Node, weights: Weights) -> Node:
    """The Snake activation, `x + sin(alpha x)^2 / beta`. Both are stored as logarithms."""
    alpha, beta = (np.exp(weights.array(name, _channels(x))).reshape(1, -1, 1) for name in ("alpha", "beta"))
    half_turns = x * f32(alpha / np.pi)
    rest = half_turns - op.round(half_turns, "half_to_even")
    square = rest * rest
    total = f32(_SINE_SQUARED[-1])
    for coefficient in _SINE_SQUARED[-2::-1]:
        total = total * square + f32(coefficient)
    return x + total * square * f32(1 / (beta + 1e-9))
