"""Gemma 4's text decoder: Gemma 3 with wider global heads, and by size shared keys, per-layer embeddings or experts."""

from dataclasses import replace

import openvino.opset15 as op

from ovgenai.families.text.gemma3 import GEMMA3, Gemma
from ovgenai.families.text.llama import FULL, SLIDING, Tables
from ovgenai.graphs import blocks
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE, DecoderGraph
from ovgenai.graphs.experts import Experts
from ovgenai.graphs.ops import Node, f32, named, pick, reshape, take
from ovgenai.graphs.rope import Rope, read_rope
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
_VARIANT = replace(
    GEMMA3,
    defaults=GEMMA3.defaults
    | {"vocab_size": 262144, "num_hidden_layers": 30, "sliding_window": 512, "rope_parameters": _ROPES}
    | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144},
    norm_offset=0.0,
)
_PER_LAYER_TABLE = "embed_tokens_per_layer"


class Gemma4(Gemma):
    def __init__(self, config: Settings) -> None:
        config.choice("use_bidirectional_attention", None, "vision")
        super().__init__(config, _VARIANT)
        config = self._config
        layers = len(self._kinds)
        self._act = blocks.activation(config, *_VARIANT.activation)
        self._per_layer = config.get("hidden_size_per_layer_input", int, 0)
        self.per_layer_width = layers * self._per_layer
        self._first_shared = layers - config.get("num_kv_shared_layers", int, 0)
        if set(self._kinds[: max(self._first_shared, 0)]) != set(self._kinds):
            raise config.error("num_kv_shared_layers", "leaves a kind of layer with no keys to share")
        shared = "|".join(map(str, range(self._first_shared, layers)))
        self.unused_tensors = rf"layers\.({shared})\.self_attn\.[kv]_"
        keys = "num_experts", "top_k_experts", "moe_intermediate_size"
        self._experts = Experts.read(config, keys, self._act) if config.get("enable_moe_block", bool, False) else None

    def _read_kinds(self) -> list[str]:
        return [*super()._read_kinds()[:-1], FULL]

    def _read_window(self) -> int | None:
        """The sliding window.

        Even one as long as the context marks the layers in which a picture is seen both ways.
        """
        return self._config.count("sliding_window")

    def _read_rope(self, kind: str) -> Rope:
        return read_rope(self._config, self._head_shape(kind)[1], layer_kind=kind)

    def _head_shape(self, kind: str) -> tuple[int, int]:
        """The count of key heads, and a head's size. transformers 5 saves for each layer what releases state once."""
        config = self._config
        if "per_layer_config" in config:
            table = config.section("per_layer_config")
            own = {int(key): table.section(key) for key in table.values if key.isdecimal()}
            layers = [own.get(at, config) for at, other in enumerate(self._read_kinds()) if other == kind]
            shapes = {
                (layer.count("num_key_value_heads", self._kv_heads), layer.count("head_dim", self._head_size))
                for layer in layers
            }
            others = {key for layer in own.values() for key in layer.values} - {"num_key_value_heads", "head_dim"}
            if others or len(shapes) > 1:
                raise config.error("per_layer_config", "may only give each kind of layer its own heads")
            return shapes.pop()
        if kind == SLIDING:
            return self._kv_heads, self._head_size
        has_own = config.get("attention_k_eq_v", bool, False)
        heads = config.count("num_global_key_value_heads", self._kv_heads) if has_own else self._kv_heads
        return heads, config.count("global_head_dim", 512)

    def embed(self, weights: Weights, ids: Node) -> Node:
        """The tokens' embeddings, with their per-layer embeddings as further columns."""
        rows = super().embed(weights, ids)
        count = self._config.count("vocab_size_per_layer_input")
        if not self._per_layer:
            return rows
        further = blocks.embedding(ids, self._body(weights) / _PER_LAYER_TABLE, count, self.per_layer_width)
        return op.concat([rows, further], 2)

    def media_columns(self, weights: Weights) -> list[float]:
        """A picture's rows have the per-layer embeddings of the padding token."""
        if not self._per_layer:
            return []
        pad = self._config.get("pad_token_id", int, 0)
        count = self._config.count("vocab_size_per_layer_input")
        table = self._body(weights) / _PER_LAYER_TABLE
        return table.array("weight", count, self.per_layer_width, rows=slice(pad, pad + 1))[0].tolist()

    def _stack(self, weights: Weights, *, takes_ids: bool, columns: Columns) -> tuple[DecoderGraph, Node]:
        graph = DecoderGraph(embeddings_width=None if takes_ids else self.hidden_size, columns=columns)
        body = self._body(weights)
        tables = {rope: rope.tables(graph.positions) for rope in dict.fromkeys(self._ropes)}
        x = self.embed(weights, graph.tokens) if takes_ids else graph.tokens
        per_layer = self._per_layer_inputs(graph, x, body, takes_ids=takes_ids) if self._per_layer else None
        x = take(x, 0, self.hidden_size, 2) if takes_ids and per_layer else x
        shared: dict[str, tuple[Node, Node]] = {}
        for index, rope in enumerate(self._ropes):
            layer = body / "layers" / index
            y = self._attend(graph, index, self._norm(x, layer / "input_layernorm"), layer, tables[rope], shared)
            x = x + self._norm(y, layer / "post_attention_layernorm")
            x = x + self._norm(self._feed_forward(index, x, layer), layer / "post_feedforward_layernorm")
            if per_layer:
                gate = self._act(blocks.linear(x, layer / "per_layer_input_gate", self._per_layer, bias=False))
                y = gate * pick(per_layer, index, axis=2)
                y = blocks.linear(y, layer / "per_layer_projection", self.hidden_size, bias=False)
                x = x + self._norm(y, layer / "post_per_layer_input_norm")
            x = graph.end_layer(index, x * f32(layer.array("layer_scalar", 1)[0]))
        return graph, named(self._norm(x, body / "norm"), LAST_HIDDEN_STATE)

    def _per_layer_inputs(self, graph: DecoderGraph, x: Node, body: Weights, *, takes_ids: bool) -> Node:
        """`[batch, tokens, layers, size]`: the token's own embeddings, and a projection of its row."""
        hidden = self.hidden_size
        total = self.per_layer_width
        form = (0, 0, len(self._kinds), self._per_layer)
        own = take(x, hidden, hidden + total, 2) if takes_ids else take(graph.extra, 0, total, 2)
        rows = take(x, 0, hidden, 2) if takes_ids else x
        projected = blocks.linear(rows, body / "per_layer_model_projection", total, bias=False) * f32(hidden**-0.5)
        projected = self._norm(reshape(projected, *form), body / "per_layer_projection_norm")
        return (projected + reshape(own, *form) * f32(self._per_layer**0.5)) * f32(2**-0.5)

    def _attend(
        self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables, shared: dict[str, Tables]
    ) -> Node:
        """A layer's attention.

        `shared` has the last keys and values of each kind of layer. One that reuses them caches its own copy.
        """
        config = self._config
        kind = self._kinds[index]
        weights = layer / "self_attn"
        (kv_heads, size) = self._head_shape(kind)
        bias = config.get("attention_bias", bool, False)

        def project(name: str, heads: int) -> Node:
            return blocks.split_heads(blocks.linear(x, weights / name, heads * size, bias=bias), heads)

        if index < self._first_shared:
            k = project("k_proj", kv_heads)
            v = k if kind == FULL and config.get("attention_k_eq_v", bool, False) else project("v_proj", kv_heads)
            shared[kind] = blocks.rotate(self._norm(k, weights / "k_norm"), *tables), self._norm(v, None)
        q = blocks.rotate(self._norm(project("q_proj", self._heads), weights / "q_norm"), *tables)
        y = graph.attend(index, q, *shared[kind], window=self.windows[index], scale=1.0)
        return blocks.linear(y, weights / "o_proj", self.hidden_size, bias=bias)

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        """The feed-forward block.

        It starts from the residual stream, since the MLP, the router and the experts each norm it in their own way.
        """
        is_wide = index >= self._first_shared and self._config.get("use_double_wide_mlp", bool, False)
        inner = self._config.count("intermediate_size")
        normed = self._norm(x, layer / "pre_feedforward_layernorm")
        y = blocks.gated_mlp(normed, layer / "mlp", inner * (1 + is_wide), self._act, bias=False)
        experts = self._experts
        if not experts:
            return y
        router = layer / "router"
        size = self.hidden_size
        chosen, shares = experts.route(
            self._norm(x, None) * f32([[router.array("scale", size) * size**-0.5]]), router / "proj"
        )
        shares = shares * pick(f32(router.array("per_expert_scale", experts.count)), chosen)
        routed = experts.mix(self._norm(x, layer / "pre_feedforward_layernorm_2"), chosen, shares, layer / "experts")
        y = self._norm(y, layer / "post_feedforward_layernorm_1")
        return y + self._norm(routed, layer / "post_feedforward_layernorm_2")


def gemma4_unified(config: Settings) -> Gemma4:
    """Gemma 4 12B's decoder, which has neither per-layer embeddings nor experts."""
    usual = {"sliding_window": 1024, "max_position_embeddings": 262144, "use_bidirectional_attention": "vision"}
    config = replace(config, values={**usual, **config.values})
    return Gemma4(
        replace(config, values={**config.values, "hidden_size_per_layer_input": 0, "enable_moe_block": False})
    )
