"""Granite: Llama with four multipliers, for its embeddings, attention scores, residual branches and logits."""

from ovgenai.families.text.llama import LLAMA, Llama, Tables
from ovgenai.graphs.blocks import activation
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.experts import Experts
from ovgenai.graphs.ops import Node, f32
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_RELEASED_NAMES = {"gate_up_proj": "input_linear.weight", "down_proj": "output_linear.weight"}


class Granite(Llama):
    def __init__(self, config: Settings) -> None:
        super().__init__(config, LLAMA)
        self._scale = _factor(config, "attention_multiplier")
        self._embedding, self._residual = (_factor(config, f"{key}_multiplier") for key in ("embedding", "residual"))
        self._logits_scaling = _factor(config, "logits_scaling")

    def _first_state(self, embeddings: Node) -> Node:
        return embeddings * f32(self._embedding)

    def _layer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        y = self._attention(graph, index, self._norm(x, layer / "input_layernorm"), layer / "self_attn", tables)
        x = x + y * f32(self._residual)
        return x + self._feed_forward(index, self._norm(x, layer / "post_attention_layernorm"), layer) * f32(
            self._residual
        )

    def _logits(self, weights: Weights, x: Node) -> Node:
        """The head has no bias, so its input is scaled: that is less work, and the graph still ends in its MatMul."""
        return super()._logits(weights, x * f32(1 / self._logits_scaling))


class GraniteMoe(Granite):
    def __init__(self, config: Settings) -> None:
        super().__init__(config.with_defaults({"num_local_experts": 8, "num_experts_per_tok": 2}))
        keys = "num_local_experts", "num_experts_per_tok", "intermediate_size"
        self._experts = Experts.read(self._config, keys, activation(self._config, *LLAMA.activation))

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        block = layer / "block_sparse_moe"
        router = block.find("router.layer", "router", holding="weight")
        experts = block.renamed(_RELEASED_NAMES) if "input_linear.weight" in block else block / "experts"
        return self._experts.mix(x, *self._experts.route(x, router), experts)


def _factor(config: Settings, key: str) -> float:
    value = config.get(key, float, 1.0)
    if not value > 0:
        raise config.error(key, f"is {value}, but must be positive")
    return value
