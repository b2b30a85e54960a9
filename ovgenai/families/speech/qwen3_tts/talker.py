"""The talker: a Qwen3 decoder whose every input row is a text token's embedding plus a code's."""

from dataclasses import replace

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.text.llama import Llama, Variant
from ovgenai.graphs.blocks import activation, embedding, mlp, vocabulary_logits
from ovgenai.graphs.ops import Node, build_model, f32, i64, parameter, unsqueeze
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

TEXT_IDS, CODE_IDS = "text_ids", "code_ids"

_VARIANT = Variant(
    {"vocab_size": 3072, "hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 20}
    | {"num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 32768},
    qk_norm=True,
)


class Talker(Llama):
    def __init__(self, config: Settings) -> None:
        config.choice("use_sliding_window", False)
        for key in ("rope_type", "type"):
            config.section("rope_scaling").choice(key, "default")
        # It declares M-RoPE, but all three axes always hold the same position.
        super().__init__(replace(config, values={**config.values, "rope_scaling": None}), _VARIANT)

    def embed(self, weights: Weights, ids: Node) -> Node:
        return embedding(ids, (weights / "model.codec_embedding").at_least("f16"), self.vocab_size, self.hidden_size)

    def embedder(self, weights: Weights) -> ov.Model:
        """From a text token and a code for each row, either of which may be -1 for none, to the rows."""
        config, (text, codes) = self._config, (parameter(name, [-1], "i64") for name in (TEXT_IDS, CODE_IDS))
        size, layers = config.count("text_hidden_size", 2048), weights / "text_projection"
        words = embedding(
            op.maximum(text, i64(0)), weights / "model.text_embedding", config.count("text_vocab_size"), size
        )
        act = activation(config, "hidden_act", "silu")
        words = mlp(words, layers / "linear_fc1", layers / "linear_fc2", size, act, self.hidden_size)
        code_rows = self.embed(weights, op.maximum(codes, i64(0)))
        rows = _where_given(text, words) + _where_given(codes, code_rows)
        return build_model("embeddings", {"inputs_embeds": rows}, [text, codes])

    def _logits(self, weights: Weights, x: Node) -> Node:
        return vocabulary_logits(x, weights / "codec_head", self.vocab_size)


def _where_given(ids: Node, rows: Node) -> Node:
    return op.select(unsqueeze(op.less(ids, i64(0)), 1), f32(0), rows)
