"""LFM2: Llama in which most layers have a short gated convolution in place of attention."""

from dataclasses import replace

import openvino.opset15 as op

from ovgenai.families.text.llama import FULL, Llama, Tables, Variant
from ovgenai.graphs.blocks import joined_linear, linear, silu
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.experts import Experts
from ovgenai.graphs.ops import Node, f32, i64, reshape, width
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_CONVOLUTION = "conv"
_VARIANT = Variant(
    {"vocab_size": 65536, "hidden_size": 2560, "num_key_value_heads": 8, "max_position_embeddings": 128000}
    | {"rope_theta": 1e6, "tie_word_embeddings": True},
    qk_norm=True,
    kinds=(FULL, _CONVOLUTION),
)
_NAMES = {
    **{"input_layernorm": "operator_norm", "post_attention_layernorm": "ffn_norm", "norm": "embedding_norm"},
    **{"q_norm": "q_layernorm", "k_norm": "k_layernorm", "o_proj": "out_proj"},
    **{"mlp": "feed_forward", "gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"},
}
_MOE_DEFAULTS = {"hidden_size": 2048, "intermediate_size": 7168, "moe_intermediate_size": 1792}
_MOE_DEFAULTS |= {"num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4}


class Lfm2(Llama):
    def __init__(self, config: Settings) -> None:
        is_named = "Lfm2BidirectionalModel" in config.get("architectures", list, [])
        self.is_two_way = is_named or not config.get("is_causal", bool, True)
        usual = {"intermediate_size": _inner_width(config), "rms_norm_eps": config.get("norm_eps", float, 1e-5)}
        usual |= {"tie_word_embeddings": config.values["tie_embedding"]} if "tie_embedding" in config else {}
        super().__init__(replace(config, values={**config.values, **usual}), _VARIANT)
        self._taps = config.count("conv_L_cache", 3)
        if self._taps == 1:
            raise config.error("conv_L_cache", "is 1; ovgenai implements only 2 or more")

    def _default_kind(self, index: int) -> str:
        return FULL if index in self._config.get("full_attn_idxs", list, [index]) else _CONVOLUTION

    def _body(self, weights: Weights) -> Weights:
        return super()._body(weights).renamed(_NAMES)

    def _mixer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        if self._kinds[index] == FULL:
            return super()._mixer(graph, index, x, layer, tables)
        size = self.hidden_size
        bias = self._config.get("conv_bias", bool, False)
        weights = layer / "conv"
        before, after, values = joined_linear(x, weights / "in_proj", [size] * 3, bias=bias)
        y = graph.convolve(index, before * values, weights / "conv", self._taps)
        y = y + f32([[weights.array("conv.bias", size)]]) if bias else y
        return linear(after * y, weights / "out_proj", size, bias=bias)


class Lfm2Moe(Lfm2):
    """After a few dense layers, a sigmoid scores the experts. A bias steers the choice, but not the shares."""

    def __init__(self, config: Settings) -> None:
        config = config.with_defaults(_MOE_DEFAULTS)
        super().__init__(replace(config, values={**config.values, "block_auto_adjust_ff_dim": False}))
        self._experts = Experts.read(config, ("num_experts", "num_experts_per_tok", "moe_intermediate_size"), silu)

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        config = self._config
        if index < config.get("num_dense_layers", int):
            return super()._feed_forward(index, x, layer)
        experts = self._experts
        block = layer / "mlp"
        scores = op.sigmoid(
            linear(reshape(x, -1, width(x)), (block / "gate").at_least("f32"), experts.count, bias=False)
        )
        has_bias = config.get("use_expert_bias", bool, True)
        chosen, _ = experts.best(scores + f32([block.array("expert_bias", experts.count)]) if has_bias else scores)
        shares = op.gather_elements(scores, chosen, 1)
        if config.get("norm_topk_prob", bool, True):
            shares = shares / (op.reduce_sum(shares, i64([1]), keep_dims=True) + f32(1e-6))
        weights = block / "experts"
        if "gate_up_proj" in weights:  # stacked, under the usual names
            weights = weights.renamed({})
        return experts.mix(x, chosen, shares * f32(config.get("routed_scaling_factor", float, 1.0)), weights)


def _inner_width(config: Settings) -> int:
    """The MLP's, which a config states only before an adjustment."""
    stated = config.count("block_ff_dim", config.count("intermediate_size", 12288))
    key = "block_ffn_dim_multiplier"
    if not config.get("block_auto_adjust_ff_dim", bool, True):
        return stated
    if config.values.get(key, 1.0) is None:
        return 2 * stated // 3
    step = config.count("block_multiple_of", 256)
    return -(-int(config.get(key, float, 1.0) * (2 * stated // 3)) // step) * step
