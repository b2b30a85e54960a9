"""SmolLM3: Llama in which every few layers have no RoPE."""

from ovgenai.families.text.llama import FULL, SLIDING, Llama, Tables, Variant
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import Node
from ovgenai.settings import Settings

_VARIANT = Variant(
    {"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16}
    | {"num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": True}
    | {"use_sliding_window": False, "sliding_window": None}
)


class SmolLM3(Llama):
    def __init__(self, config: Settings) -> None:
        layers = config.with_defaults(_VARIANT.defaults).count("num_hidden_layers")
        interval = config.count("no_rope_layer_interval", 4)
        # Despite its name, it is 1 for a layer that has RoPE.
        self._has_rope = config.get("no_rope_layers", list, [int((i + 1) % interval > 0) for i in range(layers)])
        if len(self._has_rope) < layers:
            raise config.error("no_rope_layers", f"has {len(self._has_rope)} entries for {layers} layers")
        super().__init__(config, _VARIANT)

    def _default_kind(self, index: int) -> str:
        return FULL if self._has_rope[index] or not self._read_window() else SLIDING

    def _positioned(self, graph: DecoderGraph, index: int, q: Node, k: Node, tables: Tables) -> tuple[Node, Node]:
        return super()._positioned(graph, index, q, k, tables) if self._has_rope[index] else (q, k)
