"""Llama, and the decoders that differ from it by a few switches."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ovgenai.families.base import TextFamily
from ovgenai.graphs import blocks
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE, DecoderGraph
from ovgenai.graphs.ops import Node, named
from ovgenai.graphs.rope import Rope, read_rope
from ovgenai.graphs.two_way import TwoWayGraph
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

Tables: TypeAlias = tuple[Node, Node]
"""RoPE's cos and sin."""

FULL = "full_attention"
SLIDING = "sliding_attention"
_BODIES = ("model", "model.language_model", "model.text_model", "language_model.model", "llm.model", "")
_HEADS = ("lm_head", "language_model.lm_head", "llm.lm_head")
_SHARED_DEFAULTS = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}


@dataclass(frozen=True)
class Variant:
    defaults: dict[str, Any] = field(default_factory=dict)
    """The defaults of the config class in transformers."""
    qkv_bias: bool = False
    qk_norm: bool = False
    norm_offset: float = 0.0
    """A number that is added to the weights of every norm."""
    activation: tuple[str, str] = ("hidden_act", "silu")
    """The config's key for the activation, and its default."""
    longrope_names: tuple[str, ...] = ()
    kinds: tuple[str, ...] = (FULL, SLIDING)
    """The `layer_types` that it may have. Any but these two is recurrent."""

    def __call__(self, config: Settings) -> "Llama":
        return Llama(config, self)


_QWEN2 = {"max_position_embeddings": 32768, "use_sliding_window": False, "sliding_window": 4096}
LLAMA = Variant({"max_position_embeddings": 2048})
MISTRAL = Variant(
    {"max_position_embeddings": 131072, "intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096}
)
_QWEN_TEXT = _QWEN2 | {"vocab_size": 151936, "intermediate_size": 22016, "max_window_layers": 28}
QWEN2 = Variant(_QWEN_TEXT, qkv_bias=True)
QWEN3 = Variant(_QWEN_TEXT | {"head_dim": 128, "num_key_value_heads": 32}, qk_norm=True)
PHI3 = Variant(
    {
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "sliding_window": None,
    },
    longrope_names=("su", "yarn"),
)
QWEN2_VL = Variant(
    _QWEN2 | {"vocab_size": 152064, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80}, qkv_bias=True
)
QWEN3_VL = Variant(
    {"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128}
    | {"max_position_embeddings": 128000, "rope_theta": 5e6},
    qk_norm=True,
)
PADDLEOCR_VL = Variant(
    {"vocab_size": 103424, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 18, "head_dim": 128}
    | {"num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5}
    | {"rope_theta": 5e5, "tie_word_embeddings": True}
)


class Llama(TextFamily):
    def __init__(self, config: Settings, variant: Variant) -> None:
        config = config.with_defaults(_SHARED_DEFAULTS | variant.defaults)
        self._config = config
        self._variant = variant
        self.hidden_size = config.count("hidden_size")
        self.vocab_size = config.count("vocab_size")
        self.context_length = config.count("max_position_embeddings")
        self._heads = config.count("num_attention_heads")
        self._kv_heads = config.count("num_key_value_heads", self._heads)
        if self._heads % self._kv_heads:
            raise config.error("num_key_value_heads", f"is {self._kv_heads}, which does not divide {self._heads} heads")
        self._head_size = config.count("head_dim", self.hidden_size // self._heads)
        self._scale: float | None = None
        self._kinds = self._read_kinds()
        window = self._read_window()
        self._ropes = [self._read_rope(kind) for kind in self._kinds]
        self.windows = [window if kind == SLIDING else None for kind in self._kinds]
        self.is_recurrent = not {FULL, SLIDING}.issuperset(self._kinds)
        self.rope_switch = next((rope.switch for rope in self._ropes if rope.switch), None)

    def _read_kinds(self) -> list[str]:
        layers = self._config.count("num_hidden_layers")
        kinds = self._config.get("layer_types", list, [self._default_kind(index) for index in range(layers)])
        if len(kinds) != layers:
            raise self._config.error("layer_types", f"has {len(kinds)} entries for {layers} layers")
        if others := [kind for kind in kinds if kind not in self._variant.kinds]:
            known = ", ".join(map(repr, self._variant.kinds))
            raise self._config.error("layer_types", f"has {others[0]!r}; ovgenai implements only {known}")
        return kinds

    def _default_kind(self, index: int) -> str:
        return SLIDING if self._read_window() and index >= self._config.get("max_window_layers", int, 0) else FULL

    def _read_window(self) -> int | None:
        config = self._config
        has_window = "sliding_window" in self._variant.defaults and "sliding_window" in config
        if not has_window or not config.get("use_sliding_window", bool, True):
            return None
        window = config.count("sliding_window")
        return window if window < self.context_length else None

    def _read_rope(self, kind: str) -> Rope:
        return read_rope(self._config, self._head_size, longrope_names=self._variant.longrope_names)

    def embed(self, weights: Weights, ids: Node) -> Node:
        return blocks.embedding(ids, self._body(weights) / "embed_tokens", self.vocab_size, self.hidden_size)

    def _stack(self, weights: Weights, *, takes_ids: bool, columns: Columns) -> tuple[DecoderGraph, Node]:
        # Text alone has the same position on every axis.
        ropes = [replace(rope, sections=()) for rope in self._ropes] if takes_ids else self._ropes
        axes = len(ropes[0].sections) or 1
        width = None if takes_ids else self.hidden_size
        graph = (
            TwoWayGraph()
            if self.is_two_way
            else DecoderGraph(embeddings_width=width, position_axes=axes, columns=columns)
        )
        body = self._body(weights)
        tables = {rope: rope.tables(graph.positions) for rope in dict.fromkeys(ropes)}
        x = self._first_state(self.embed(weights, graph.tokens) if takes_ids else graph.tokens)
        for index, rope in enumerate(ropes):
            x = self._layer(graph, index, x, body / "layers" / index, tables[rope])
            x = graph.end_layer(index, x)
        return graph, named(self._norm(x, body / "norm"), LAST_HIDDEN_STATE)

    def _first_state(self, embeddings: Node) -> Node:
        """The first layer's input. Unlike `embed`, this sees the embeddings of pictures too."""
        return embeddings

    def _layer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        x = x + self._mixer(graph, index, self._norm(x, layer / "input_layernorm"), layer, tables)
        return x + self._feed_forward(index, self._norm(x, layer / "post_attention_layernorm"), layer)

    def _mixer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        """The part of a layer that lets a token see the earlier ones."""
        return self._attention(graph, index, x, layer / "self_attn", tables)

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        return self._mlp(x, layer / "mlp")

    def _logits(self, weights: Weights, x: Node) -> Node:
        """The output head.

        As in transformers, a saved head that differs from the embeddings counts, whatever the config says.
        """
        table = self._body(weights) / "embed_tokens"
        head = weights.find(*_HEADS, holding="weight")
        is_tied = self._config.get("tie_word_embeddings", bool)
        if is_tied and "weight" in head:
            sample = slice(min(64, self.vocab_size))
            ins, outs = (each.array("weight", self.vocab_size, self.hidden_size, rows=sample) for each in (table, head))
            is_tied = np.array_equal(ins, outs)
        return blocks.vocabulary_logits(x, table if is_tied else head, self.vocab_size)

    def _body(self, weights: Weights) -> Weights:
        return weights.find(*_BODIES, holding="embed_tokens.weight")

    def _norm(self, x: Node, weights: Weights | None) -> Node:
        return blocks.rms_norm(x, weights, self._config.get("rms_norm_eps", float), self._variant.norm_offset)

    def _attention(self, graph: DecoderGraph, index: int, x: Node, weights: Weights, tables: Tables) -> Node:
        variant = self._variant
        heads = (self._heads, self._kv_heads, self._kv_heads)
        bias = not variant.qkv_bias and self._config.get("attention_bias", bool, False)
        widths = [count * self._head_size for count in heads]
        qkv_bias = bias or variant.qkv_bias
        if "qkv_proj.weight" in weights:
            parts = blocks.joined_linear(x, weights / "qkv_proj", widths, bias=qkv_bias)
        else:
            named_widths = zip(("q_proj", "k_proj", "v_proj"), widths, strict=True)
            parts = [blocks.linear(x, weights / name, out, bias=qkv_bias) for name, out in named_widths]
        q, k, v = map(blocks.split_heads, parts, heads)
        if variant.qk_norm:
            q = self._norm(q, weights / "q_norm")
            k = self._norm(k, weights / "k_norm")
        q, k = self._positioned(graph, index, q, k, tables)
        y = graph.attend(index, q, k, v, window=self.windows[index], scale=self._scale, sinks=self._sinks(weights))
        return blocks.linear(y, weights / "o_proj", self.hidden_size, bias=bias)

    def _sinks(self, attention: Weights) -> Node | None:
        return None

    def _positioned(self, graph: DecoderGraph, index: int, q: Node, k: Node, tables: Tables) -> tuple[Node, Node]:
        return blocks.rotate(q, *tables), blocks.rotate(k, *tables)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        config = self._config
        act = blocks.activation(config, *self._variant.activation)
        bias = config.get("mlp_bias", bool, False)
        return blocks.gated_mlp(x, weights, config.count("intermediate_size"), act, bias=bias)
