"""Granite: Llama with four multipliers, for its embeddings, attention scores, residual branches and logits."""

from dataclasses import replace
from functools import cached_property

from ovgenai.families.text.llama import FULL, LLAMA, Llama, Tables
from ovgenai.graphs.blocks import activation, joined_linear, linear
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

    @cached_property
    def _experts(self) -> Experts:
        keys = "num_local_experts", "num_experts_per_tok", "intermediate_size"
        return Experts.read(self._config, keys, activation(self._config, *LLAMA.activation))

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        block = layer / "block_sparse_moe"
        router = block.find("router.layer", "router", holding="weight")
        experts = block.renamed(_RELEASED_NAMES) if "input_linear.weight" in block else block / "experts"
        return self._experts.mix(x, *self._experts.route(x, router), experts)


class Granite4(GraniteMoe):
    """Granite 4.0 without Mamba layers. Every token takes a shared MLP, beside any experts."""

    def __init__(self, config: Settings) -> None:
        kinds = config.get("layer_types", list, ["mamba"])
        if set(map(str, kinds)) - {"attention", FULL}:
            raise config.error(
                "layer_types", "has Mamba layers, which ovgenai lacks. Use a Granite 4.0 without H in its name"
            )
        super().__init__(replace(config, values={**config.values, "layer_types": [FULL] * len(kinds)}))
        self._has_rope = config.choice("position_embedding_type", None, "nope", "rope") == "rope"

    def _positioned(self, graph: DecoderGraph, index: int, q: Node, k: Node, tables: Tables) -> tuple[Node, Node]:
        return super()._positioned(graph, index, q, k, tables) if self._has_rope else (q, k)

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        config = self._config
        inner = config.count("shared_intermediate_size", 1024)
        gate, up = joined_linear(x, layer / "shared_mlp.input_linear", [inner, inner], bias=False)
        y = activation(config, *LLAMA.activation)(gate) * up
        y = linear(y, layer / "shared_mlp.output_linear", self.hidden_size, bias=False)
        return y + super()._feed_forward(index, x, layer) if config.get("num_local_experts", int) else y


def _factor(config: Settings, key: str) -> float:
    value = config.get(key, float, 1.0)
    if not value > 0:
        raise config.error(key, f"is {value}, but must be positive")
    return value
