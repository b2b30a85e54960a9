"""Qwen's mixtures of experts: Qwen3, Qwen3-VL and Qwen3.5 with routed experts in place of their MLPs."""

from dataclasses import replace
from functools import partial

import openvino.opset15 as op

from ovgenai.families.text.llama import Llama, Variant
from ovgenai.families.text.qwen3_5 import QWEN3_5, Qwen35
from ovgenai.graphs import blocks
from ovgenai.graphs.experts import Experts
from ovgenai.graphs.ops import Node
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_SHARED = {"vocab_size": 151936, "hidden_size": 2048, "num_hidden_layers": 24}
_QWEN3 = Variant(
    _SHARED
    | {"intermediate_size": 6144, "num_key_value_heads": 4, "max_position_embeddings": 32768}
    | {"use_sliding_window": False, "sliding_window": 4096}
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": False},
    qk_norm=True,
)
_QWEN3_VL = Variant(
    _SHARED
    | {"intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16, "rope_theta": 5e5}
    | {"max_position_embeddings": 128000, "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408},
    qk_norm=True,
)
_QWEN3_5 = replace(
    QWEN3_5,
    defaults=QWEN3_5.defaults
    | {"hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256}
    | {"num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
)


class QwenMoe(Llama):
    def __init__(self, config: Settings, variant: Variant) -> None:
        super().__init__(config, variant)
        config = self._config
        act = blocks.activation(self._config, *variant.activation)
        count = "num_local_experts" if "num_local_experts" in config else "num_experts"  # as saved, and as released
        renormalises = "norm_topk_prob" not in variant.defaults or config.get("norm_topk_prob", bool)
        keys = count, "num_experts_per_tok", "moe_intermediate_size"
        self._experts = Experts.read(config, keys, act, renormalises=renormalises)

    def _default_kind(self, index: int) -> str:
        """A layer's kind of attention. If the model has a window, it is in every layer."""
        return super()._default_kind(index + self._config.get("max_window_layers", int, 0))

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        config = self._config
        if index in config.get("mlp_only_layers", list, []) or (index + 1) % config.count("decoder_sparse_step", 1):
            return super()._feed_forward(index, x, layer)
        return self._experts.mix(x, *self._experts.route(x, layer / "mlp.gate"), layer / "mlp.experts")


class Qwen35Moe(Qwen35, QwenMoe):
    """Qwen3.5 with experts. Every token also takes a shared expert, by a gate of its own."""

    def __init__(self, config: Settings) -> None:
        super().__init__(config, _QWEN3_5)

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        inner = self._config.count("shared_expert_intermediate_size")
        gate = layer / "mlp.shared_expert_gate"
        shared = blocks.gated_mlp(x, layer / "mlp.shared_expert", inner, self._experts.act, bias=False)
        share = op.sigmoid(blocks.linear(x, gate.at_least("f32"), 1, bias=False))
        return super()._feed_forward(index, x, layer) + shared * share


QWEN3_MOE = partial(QwenMoe, variant=_QWEN3)
QWEN3_VL_MOE = partial(QwenMoe, variant=_QWEN3_VL)
