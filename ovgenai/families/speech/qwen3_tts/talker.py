"""The talker, which chooses each frame's first code, and the code predictor, which chooses the others.

The talker is a Qwen3 decoder whose every input is a text token's embedding plus a code's. All of the
predictor's steps for a frame, and their sampling, are one graph.
"""

from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.families.text.llama import Llama, Variant
from ovgenai.graphs.blocks import MASKED, activation, embedding, join_heads, linear, mlp, vocabulary_logits
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE, DecoderGraph
from ovgenai.graphs.ops import END, Node, build_model, f32, i64, parameter, pick, reshape, take, unsqueeze, width
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

TEXT_IDS = "text_ids"
CODE_IDS = "code_ids"

_TALKER = Variant(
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
        super().__init__(replace(config, values={**config.values, "rope_scaling": None}), _TALKER)

    def embed(self, weights: Weights, ids: Node) -> Node:
        return embedding(ids, (weights / "model.codec_embedding").at_least("f16"), self.vocab_size, self.hidden_size)

    def embedder(self, weights: Weights) -> ov.Model:
        """The graph that embeds a text token and a code for each position. Either may be -1 for none."""
        config = self._config
        (text, codes) = (parameter(name, [-1], "i64") for name in (TEXT_IDS, CODE_IDS))
        size = config.count("text_hidden_size", 2048)
        layers = weights / "text_projection"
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


FIRST_CODE = "first_code"
NOISE = "noise"
TOP_K = "top_k"
TOP_P = "top_p"
TEMPERATURE = "temperature"
CODES = "codes"
NEXT_ROW = "next_row"

_PREDICTOR = Variant(
    {"vocab_size": 2048, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 5, "head_dim": 128}
    | {"num_attention_heads": 16, "num_key_value_heads": 8, "max_position_embeddings": 32768},
    qk_norm=True,
)


class _Unrolled(DecoderGraph):
    """Keeps the keys and values of earlier steps as nodes, where a decoder keeps them as states."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[int, list[Node]] = {}

    def attend(
        self,
        layer: int,
        q: Node,
        k: Node,
        v: Node,
        *,
        window: int | None = None,
        scale: float | None = None,
        sinks: Node | None = None,
    ) -> Node:
        (_, heads, new, size) = q.get_output_shape(0)
        kv_heads = k.get_output_shape(0)[1]
        if layer in self._kept:
            k, v = (op.concat(pair, 2) for pair in zip(self._kept[layer], (k, v), strict=True))
        self._kept[layer] = [k, v]
        mask = f32(np.tile(np.triu(np.full((new, new), MASKED), 1), (heads // kv_heads, 1))) if new > 1 else None
        y = op.scaled_dot_product_attention(reshape(q, 1, kv_heads, -1, size), k, v, mask)  # a group's heads as rows
        return join_heads(reshape(y, 1, heads, new, size))


class Predictor(Llama):
    def __init__(self, config: Settings, talker: Talker, groups: int) -> None:
        config.choice("use_sliding_window", False)
        config.with_defaults({"num_code_groups": 32}).choice("num_code_groups", groups)
        super().__init__(config, _PREDICTOR)
        self._talker = talker
        self._steps = groups - 1

    def frame(self, talker: Weights) -> ov.Model:
        """The graph from the talker's last hidden state and code to the frame's other codes and all their embeddings'
        sum.
        """
        size = self._talker.hidden_size
        weights = talker / "code_predictor"
        graph = _Unrolled()
        hidden = parameter(LAST_HIDDEN_STATE, [1, 1, size], "f32")
        first = parameter(FIRST_CODE, [1, 1], "i64")
        noise = parameter(NOISE, [self._steps, self.vocab_size], "f32")
        top_k = parameter(TOP_K, [1], "i64")
        top_p, temperature = (parameter(name, [1], "f32") for name in (TOP_P, TEMPERATURE))
        total = self._talker.embed(talker, first)
        x = op.concat([hidden, total], 1)
        codes = []
        for step in range(self._steps):
            if size != self.hidden_size:
                x = linear(x, weights / "small_to_mtp_projection", self.hidden_size)
            tables = self._ropes[0].tables(i64([[step + 1] if step else [0, 1]]))
            for index in range(len(self._ropes)):
                x = self._layer(graph, index, x, weights / "model.layers" / index, tables)
            x = self._norm(take(x, -1, END, 1), weights / "model.norm")
            logits = vocabulary_logits(x, weights / "lm_head" / step, self.vocab_size)
            codes.append(drawn(reshape(logits, -1) / temperature, pick(noise, step), top_k, top_p))
            x = embedding(reshape(codes[-1], 1, 1), weights / "model.codec_embedding" / step, self.vocab_size, size)
            total = total + x
        outputs = {NEXT_ROW: reshape(total, 1, size), CODES: op.concat(codes, 0)}
        return build_model("predictor", outputs, [hidden, first, noise, top_k, top_p, temperature])


def drawn(scores: Node, noise: Node, top_k: Node, top_p: Node) -> Node:
    """A token `[1]` from the top-k and top-p of `scores`. With Gumbel noise added, the largest is a fair draw."""
    ranked = op.topk(scores, i64(width(scores)), 0, "max", "value", "i64")
    beyond = f32(np.finfo(np.float32).min / 2)
    scores = op.select(op.less(i64(range(width(scores))), top_k), ranked.output(0), beyond)
    likelier = op.cum_sum(op.softmax(scores, 0), i64(0), exclusive=True)
    scores = op.select(op.less(likelier, top_p), scores, beyond)
    return op.gather(ranked.output(1), op.topk(scores + noise, i64(1), 0, "max", "none", "i64").output(1), i64(0))
