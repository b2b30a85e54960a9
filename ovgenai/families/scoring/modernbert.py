"""ModernBERT: an encoder with RoPE, gated MLPs, and a window in most layers. It embeds, or scores pairs."""

from dataclasses import replace
from pathlib import Path

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import ModelSpec
from ovgenai.families.scoring.bert import labels_of
from ovgenai.families.scoring.pooling import Pooling, projected
from ovgenai.families.text.llama import FULL, SLIDING, Tables
from ovgenai.graphs import blocks
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.ops import Node, build_model, i64, take, unsqueeze
from ovgenai.graphs.rope import read_rope
from ovgenai.graphs.two_way import TwoWayGraph
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import EMBEDDING, RERANKING, SOURCE_ENCODER, DecoderConfig
from ovgenai.settings import Settings

_DEFAULTS = {"hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22, "num_attention_heads": 12}
_DEFAULTS |= {"vocab_size": 50368, "max_position_embeddings": 8192, "local_attention": 128}
_THETAS = {FULL: ("global_rope_theta", 1.6e5), SLIDING: ("local_rope_theta", 1e4)}


class ModernBert(ModelSpec):
    components = (SOURCE_ENCODER,)

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = config = Settings.read(folder / "config.json").with_defaults(_DEFAULTS)
        self._size = config.count("hidden_size")
        self._heads = config.count("num_attention_heads")
        self._labels = labels_of(config)
        self.task = RERANKING if self._labels else EMBEDDING
        self.unused_tensors = "" if self._labels else r"^(head|decoder)\."
        self.decoder_config = DecoderConfig(config.count("max_position_embeddings"), config.count("vocab_size"))
        every = config.count("global_attn_every_n_layers", 3)
        usual = [SLIDING if index % every else FULL for index in range(config.count("num_hidden_layers"))]
        self._kinds = config.get("layer_types", list, usual)
        if len(self._kinds) != len(usual) or set(self._kinds) - _THETAS.keys():
            raise config.error("layer_types", f"must have {FULL} or {SLIDING} for each of {len(usual)} layers")
        self._ropes = {}
        for kind, (key, theta) in _THETAS.items():
            own = replace(config, values={**config.values, "rope_theta": config.get(key, float, theta)})
            self._ropes[kind] = read_rope(own, self._size // self._heads, layer_kind=kind)
        Pooling.read(folder)  # what it refuses should stop the export

    def graph(self, component: str, root: Weights) -> ov.Model:
        body = root.find("", "model", holding="final_norm.weight")
        graph = TwoWayGraph()
        tables = {kind: rope.tables(graph.positions) for kind, rope in self._ropes.items()}
        words = body / "embeddings.tok_embeddings"
        x = blocks.embedding(graph.tokens, words, self.decoder_config.vocab_size, self._size)
        x = self._norm(x, body / "embeddings.norm")
        for index, kind in enumerate(self._kinds):
            layer = body / "layers" / index
            normed = self._norm(x, layer / "attn_norm") if index else x
            x = x + self._attention(graph, index, normed, layer / "attn", tables[kind])
            x = x + self._mlp(self._norm(x, layer / "mlp_norm"), layer / "mlp")
        x = self._norm(x, body / "final_norm")
        if self.task == EMBEDDING:
            return build_model("encoder", {LAST_HIDDEN_STATE: projected(x, self._folder, root)}, graph.inputs)
        return build_model("encoder", {"logits": self._scores(x, graph.attention_mask, root)}, graph.inputs)

    def _attention(self, graph: TwoWayGraph, index: int, x: Node, weights: Weights, tables: Tables) -> Node:
        bias = self._config.get("attention_bias", bool, False)
        parts = blocks.joined_linear(x, weights / "Wqkv", [self._size] * 3, bias=bias)
        q, k, v = (blocks.split_heads(part, self._heads) for part in parts)
        window = self._config.count("local_attention") // 2 if self._kinds[index] == SLIDING else None
        y = graph.attend(index, blocks.rotate(q, *tables), blocks.rotate(k, *tables), v, window=window)
        return blocks.linear(y, weights / "Wo", self._size, bias=bias)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        config = self._config
        bias = config.get("mlp_bias", bool, False)
        gate, up = blocks.joined_linear(x, weights / "Wi", [config.count("intermediate_size")] * 2, bias=bias)
        act = blocks.activation(config, "hidden_activation", "gelu")
        return blocks.linear(act(gate) * up, weights / "Wo", self._size, bias=bias)

    def _scores(self, x: Node, attention_mask: Node, root: Weights) -> Node:
        config = self._config
        if config.choice("classifier_pooling", "cls", "mean") == "cls":
            x = take(x, 0, 1, 1)
        else:
            counts = op.convert(op.reduce_sum(attention_mask, i64([1]), keep_dims=True), "f32")
            x = op.matmul(unsqueeze(op.convert(attention_mask, "f32") / counts, 1), x, False, False)
        bias = config.get("classifier_bias", bool, False)
        x = blocks.linear(x, (root / "head.dense").at_least("f16"), self._size, bias=bias)
        x = self._norm(blocks.activation(config, "classifier_activation", "gelu")(x), root / "head.norm")
        return blocks.linear(x, (root / "classifier").at_least("f32"), self._labels)

    def _norm(self, x: Node, weights: Weights) -> Node:
        config = self._config
        return blocks.layer_norm(
            x, weights, config.get("norm_eps", float, 1e-5), bias=config.get("norm_bias", bool, False)
        )
