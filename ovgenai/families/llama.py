"""Llama, and the decoders that differ from it by a few switches."""

from dataclasses import dataclass, field
from typing import Any

import openvino as ov

from ovgenai.families.base import TextFamily
from ovgenai.graphs.blocks import activation, embedding, gated_mlp, linear, rms_norm, rotate, split_heads
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE, DecoderGraph
from ovgenai.graphs.ops import Node, named
from ovgenai.graphs.rope import read_rope
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_BODIES = ("model", "model.language_model", "model.text_model", "language_model.model", "")
_HEADS = ("lm_head", "language_model.lm_head")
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
    """Those of the config class in transformers."""
    qkv_bias: bool = False

    def __call__(self, config: Settings) -> "Llama":
        return Llama(config.with_defaults(_SHARED_DEFAULTS | self.defaults), self)


_QWEN2 = {"max_position_embeddings": 32768, "use_sliding_window": False, "sliding_window": 4096}
LLAMA = Variant({"max_position_embeddings": 2048})
MISTRAL = Variant(
    {"max_position_embeddings": 131072, "intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096}
)
QWEN2 = Variant(_QWEN2 | {"vocab_size": 151936, "intermediate_size": 22016, "max_window_layers": 28}, qkv_bias=True)
QWEN2_VL = Variant(
    _QWEN2 | {"vocab_size": 152064, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80}, qkv_bias=True
)


class Llama(TextFamily):
    def __init__(self, config: Settings, variant: Variant) -> None:
        self._config, self._variant = config, variant
        self.hidden_size, self.vocab_size = config.count("hidden_size"), config.count("vocab_size")
        self.context_length = config.count("max_position_embeddings")
        self._heads = config.count("num_attention_heads")
        self._kv_heads = config.count("num_key_value_heads", self._heads)
        self._head_size = config.count("head_dim", self.hidden_size // self._heads)
        self._rope = read_rope(config, self._head_size)
        self.windows = self._read_windows()

    def _read_windows(self) -> list[int | None]:
        config, layers = self._config, range(self._config.count("num_hidden_layers"))
        has_window = "sliding_window" in self._variant.defaults and "sliding_window" in config
        if not has_window or not config.get("use_sliding_window", bool, True):
            return [None for _ in layers]
        first = config.get("max_window_layers", int, 0)
        kinds = config.get("layer_types", list, ["sliding_attention" if i >= first else "" for i in layers])
        return [config.count("sliding_window") if kinds[i] == "sliding_attention" else None for i in layers]

    def embed(self, weights: Weights, ids: Node) -> Node:
        return embedding(ids, self._body(weights) / "embed_tokens", self.vocab_size, self.hidden_size)

    def decoder(self, weights: Weights, *, takes_ids: bool) -> ov.Model:
        graph = DecoderGraph(
            embeddings_width=None if takes_ids else self.hidden_size, position_axes=len(self._rope.sections) or 1
        )
        body, tables = self._body(weights), self._rope.tables(graph.positions)
        x = self.embed(weights, graph.tokens) if takes_ids else graph.tokens
        for index in range(len(self.windows)):
            layer = body / "layers" / index
            x = x + self._attention(graph, index, self._norm(x, layer / "input_layernorm"), layer / "self_attn", tables)
            x = x + self._mlp(self._norm(x, layer / "post_attention_layernorm"), layer / "mlp")
            graph.end_layer(index, x)
        tied = self._config.get("tie_word_embeddings", bool)
        head = body / "embed_tokens" if tied else weights.find(*_HEADS, holding="weight")
        x = named(self._norm(x, body / "norm"), LAST_HIDDEN_STATE)
        return graph.finish(linear(x, head.at_least("int8"), self.vocab_size, bias=False))

    def _body(self, weights: Weights) -> Weights:
        return weights.find(*_BODIES, holding="embed_tokens.weight")

    def _norm(self, x: Node, weights: Weights) -> Node:
        return rms_norm(x, weights, self._config.get("rms_norm_eps", float))

    def _attention(self, graph: DecoderGraph, index: int, x: Node, weights: Weights, tables: tuple[Node, Node]) -> Node:
        bias = not self._variant.qkv_bias and self._config.get("attention_bias", bool, False)
        q, k, v = (
            split_heads(linear(x, weights / name, heads * self._head_size, bias=bias or self._variant.qkv_bias), heads)
            for name, heads in (("q_proj", self._heads), ("k_proj", self._kv_heads), ("v_proj", self._kv_heads))
        )
        y = graph.attend(index, rotate(q, *tables), rotate(k, *tables), v, window=self.windows[index])
        return linear(y, weights / "o_proj", self.hidden_size, bias=bias)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        config = self._config
        act, bias = activation(config, "hidden_act", "silu"), config.get("mlp_bias", bool, False)
        return gated_mlp(x, weights, config.count("intermediate_size"), act, bias=bias)
