"""Gemma 3's text decoder: Llama with local and global layers, and a norm after each block as well as before it."""

from ovgenai.families.text.llama import FULL, SLIDING, Llama, Tables, Variant
from ovgenai.graphs.blocks import soft_cap
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import Node, f32
from ovgenai.graphs.rope import Rope, read_rope
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

GEMMA3 = Variant(
    {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "rope_theta": 1e6,
    },
    qk_norm=True,
    norm_offset=1.0,
    activation=("hidden_activation", "gelu_pytorch_tanh"),
)


class Gemma(Llama):
    """What Gemma 3 and Gemma 4 share."""

    def _default_kind(self, index: int) -> str:
        return SLIDING if (index + 1) % self._config.count("sliding_window_pattern", 6) else FULL

    def _read_rope(self, kind: str) -> Rope:
        config = self._config
        if kind == SLIDING:
            local = {"rope_theta": config.get("rope_local_base_freq", float, 1e4), "rope_scaling": None}
            config = Settings({**config.values, **local}, config.origin, config.prefix)
        return read_rope(config, self._head_size, layer_kind=kind)

    def embed(self, weights: Weights, ids: Node) -> Node:
        return super().embed(weights, ids) * f32(self.hidden_size**0.5)

    def _layer(self, graph: DecoderGraph, index: int, x: Node, layer: Weights, tables: Tables) -> Node:
        y = self._attention(graph, index, self._norm(x, layer / "input_layernorm"), layer / "self_attn", tables)
        x = x + self._norm(y, layer / "post_attention_layernorm")
        y = self._mlp(self._norm(x, layer / "pre_feedforward_layernorm"), layer / "mlp")
        return x + self._norm(y, layer / "post_feedforward_layernorm")

    def _logits(self, weights: Weights, x: Node) -> Node:
        logits = super()._logits(weights, x)
        key = "final_logit_softcapping"
        return soft_cap(logits, self._config.get(key, float)) if key in self._config else logits


class Gemma3(Gemma):
    def __init__(self, config: Settings) -> None:
        self.is_two_way = config.get("use_bidirectional_attention", bool, False)
        config.choice("attn_logit_softcapping", None)  # fused attention has no place for it, and no release sets it
        super().__init__(config, GEMMA3)
        self._scale = self._config.get("query_pre_attn_scalar", float) ** -0.5

    def _read_window(self) -> int | None:
        """EmbeddingGemma's config states the window's two sides together."""
        return self._config.count("sliding_window") // 2 if self.is_two_way else super()._read_window()
