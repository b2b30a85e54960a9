"""MPNet: RoBERTa without token types, whose attention has a learned bias for each distance between two tokens."""

from pathlib import Path

import numpy as np
import openvino.opset15 as op

from ovgenai.families.scoring.bert import Bert
from ovgenai.graphs.ops import Node, arange, dim, f32, i64, pick, unsqueeze
from ovgenai.graphs.weights import Weights

_NAMES = {"self": "attn", "query": "q", "key": "k", "value": "v"}
_BUCKETS, _EXACT, _FARTHEST = 32, 8, 128
"""Half of the buckets are for each direction. Past the exact distances they widen, as far as the last."""


class MPNet(Bert):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._config.choice("relative_attention_num_buckets", _BUCKETS)
        self._config.choice("pad_token_id", 1)

    def _body(self, root: Weights) -> Weights:
        return root.find("", "mpnet", holding="embeddings.word_embeddings.weight").renamed(_NAMES)

    def _indexed_tables(self, places: Node, types: Node) -> list[tuple[Node, str, int]]:
        return super()._indexed_tables(places, types)[1:]

    def _score_bias(self, mask: Node, weights: Weights) -> Node:
        heads = self._config.count("num_attention_heads")
        table = weights.array("encoder.relative_attention_bias.weight", _BUCKETS, heads)
        distances = np.arange(-_FARTHEST, _FARTHEST + 1)
        steps = np.log2(np.maximum(abs(distances), _EXACT) / _EXACT) / np.log2(_FARTHEST / _EXACT) * _EXACT
        buckets = np.minimum(np.minimum(abs(distances), _EXACT) + steps.astype(int), 2 * _EXACT - 1)
        places = arange(dim(mask, 3))
        ahead = op.maximum(op.minimum(places - unsqueeze(places, 1), i64(_FARTHEST)), i64(-_FARTHEST))
        return mask + pick(f32(table[buckets + 2 * _EXACT * (distances > 0)].T[None]), ahead + i64(_FARTHEST), axis=2)

    def _attention_outputs(self, attention: Weights) -> tuple[Weights, Weights]:
        return attention / "attn.o", attention
