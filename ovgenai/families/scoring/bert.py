"""BERT, RoBERTa and MPNet: hidden states for embeddings, or a cross-encoder's scores."""

from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import ModelSpec
from ovgenai.families.scoring.pooling import Pooling, projected
from ovgenai.graphs.blocks import activation, embedding, join_heads, layer_norm, linear, mlp, split_heads
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.ops import Node, arange, build_model, dim, f32, i64, parameter, pick, take, unsqueeze
from ovgenai.graphs.seq2seq import padding_mask
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import EMBEDDING, RERANKING, SOURCE_ENCODER, DecoderConfig
from ovgenai.settings import Settings

_DEFAULTS = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_DEFAULTS |= {"vocab_size": 30522, "max_position_embeddings": 512, "type_vocab_size": 2}


def labels_of(config: Settings) -> int:
    """How many scores a cross-encoder gives. An embedder gives none."""
    if not any(str(name).endswith("ForSequenceClassification") for name in config.get("architectures", list, [])):
        return 0
    labels = len(config.get("id2label", dict, {})) or 2
    if labels > 2:
        raise config.error("id2label", f"has {labels} labels, but a reranker has one or two")
    return labels


class Bert(ModelSpec):
    components = (SOURCE_ENCODER,)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = config = Settings.read(folder / "config.json").with_defaults(_DEFAULTS)
        config.choice("position_embedding_type", "absolute")
        config.choice("is_decoder", False)
        self._size = config.count("hidden_size")
        self._is_bert = config.get("model_type", str) == "bert"
        self._first_position = 0 if self._is_bert else config.get("pad_token_id", int, 1) + 1
        context = config.count("max_position_embeddings") - self._first_position
        self.decoder_config = DecoderConfig(context, config.count("vocab_size"))
        self._labels = labels_of(config)
        self.task = RERANKING if self._labels else EMBEDDING
        pooler = "" if self._labels and self._is_bert else r"|pooler\."
        self.unused_tensors = r"^(cls|lm_head)\.|\.token_type_ids$" + pooler
        Pooling.read(folder)  # what it refuses should stop the export

    def graph(self, component: str, root: Weights) -> ov.Model:
        config = self._config
        weights = self._body(root)
        names = ("input_ids", "attention_mask", "position_ids", "token_type_ids")
        ids, attention_mask, places, types = inputs = [parameter(name, [-1, -1], "i64") for name in names]
        tables = weights / "embeddings"
        x = embedding(ids, tables / "word_embeddings", self.decoder_config.vocab_size, self._size)
        for indices, name, count in self._indexed_tables(places, types):
            x = x + embedding(indices, (tables / f"{name}_embeddings").at_least("f16"), count, self._size)
        x = self._norm(x, tables)
        depth = config.count("num_hidden_layers")
        mask = self._score_bias(padding_mask(attention_mask), weights)
        for index in range(depth):
            first_only = self.task == RERANKING and index == depth - 1  # a score needs no other token's last state
            rows, bias = (take(x, 0, 1, 1), take(mask, 0, 1, 2)) if first_only else (x, mask)
            x = self._layer(rows, x, bias, weights / "encoder.layer" / index)
        if self.task == EMBEDDING:
            return build_model("encoder", {LAST_HIDDEN_STATE: projected(x, self._folder, root)}, inputs)
        dense = weights / "pooler.dense" if self._is_bert else root / "classifier.dense"
        out = root / ("classifier" if self._is_bert else "classifier.out_proj")
        logits = mlp(x, dense.at_least("f16"), out.at_least("f32"), self._size, op.tanh, self._labels)
        return build_model("encoder", {"logits": logits}, inputs)

    def _body(self, root: Weights) -> Weights:
        return root.find("", "bert", "roberta", holding="embeddings.word_embeddings.weight")

    def _indexed_tables(self, places: Node, types: Node) -> list[tuple[Node, str, int]]:
        """What is added to a word's embedding: the indices, name and length of each table."""
        return [
            (types, "token_type", self._config.count("type_vocab_size")),
            (places + i64(self._first_position), "position", self._config.count("max_position_embeddings")),
        ]

    def _score_bias(self, mask: Node, weights: Weights) -> Node:
        return mask

    def _attention_outputs(self, attention: Weights) -> tuple[Weights, Weights]:
        """The projection, and the module that has the norm."""
        return attention / "output.dense", attention / "output"

    def _layer(self, x: Node, whole: Node, mask: Node, weights: Weights) -> Node:
        config = self._config
        size = self._size
        attention = weights / "attention"
        q, k, v = (
            split_heads(linear(source, attention / "self" / name, size), config.count("num_attention_heads"))
            for source, name in ((x, "query"), (whole, "key"), (whole, "value"))
        )
        projection, normed = self._attention_outputs(attention)
        y = linear(join_heads(op.scaled_dot_product_attention(q, k, v, mask)), projection, size)
        x = self._norm(x + y, normed)
        act = activation(config, "hidden_act", "gelu")
        y = mlp(x, weights / "intermediate.dense", weights / "output.dense", config.count("intermediate_size"), act)
        return self._norm(x + y, weights / "output")

    def _norm(self, x: Node, weights: Weights) -> Node:
        return layer_norm(x, weights / "LayerNorm", self._config.get("layer_norm_eps", float, 1e-12))


_NAMES = {"self": "attn", "query": "q", "key": "k", "value": "v"}
_BUCKETS = 32
"""The buckets of MPNet's distances, half of them for each direction."""
_EXACT = 8
"""Distances below this have a bucket each. From here the buckets widen, as far as `_FARTHEST`."""
_FARTHEST = 128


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
