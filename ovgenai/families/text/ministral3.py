"""Ministral 3: Mistral with YaRN, whose queries grow each time the position passes the trained length again."""

import openvino.opset15 as op

from ovgenai.families.text.llama import MISTRAL, Llama, Tables, Variant
from ovgenai.graphs.decoder import DecoderGraph
from ovgenai.graphs.ops import Node, f32, i64, unsqueeze
from ovgenai.graphs.rope import Rope, read_rope, scaling_key
from ovgenai.settings import Settings

_GROWTH = "llama_4_scaling_beta"
_TRAINED = "original_max_position_embeddings"
_ROPE = {"type": "yarn", "rope_theta": 1e6, "factor": 16.0, "mscale": 1.0, "mscale_all_dim": 1.0}
_VARIANT = Variant(
    MISTRAL.defaults
    | {"vocab_size": 131072, "num_hidden_layers": 34, "head_dim": 128, "max_position_embeddings": 262144}
    | {"rms_norm_eps": 1e-5, "sliding_window": None, "rope_scaling": _ROPE | {_TRAINED: 16384, _GROWTH: 0.1}}
)


class Ministral3(Llama):
    def __init__(self, config: Settings) -> None:
        super().__init__(config, _VARIANT)
        scaling = self._config.section(scaling_key(self._config))
        self._growth = scaling.get(_GROWTH, float, 0.0)
        self._trained = scaling.count(_TRAINED, self.context_length)

    def _read_rope(self, kind: str) -> Rope:
        return read_rope(self._config, self._head_size, own_keys=(_GROWTH,))

    def _positioned(self, graph: DecoderGraph, index: int, q: Node, k: Node, tables: Tables) -> tuple[Node, Node]:
        q, k = super()._positioned(graph, index, q, k, tables)
        rounds = op.convert(
            (graph.positions - op.floor_mod(graph.positions, i64(self._trained))) / i64(self._trained), "f32"
        )
        return q * unsqueeze(op.log(rounds + f32(1)) * f32(self._growth) + f32(1), 1, 3), k
