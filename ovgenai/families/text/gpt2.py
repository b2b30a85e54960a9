"""GPT-2: learned positions, LayerNorm, and matrices that are stored transposed."""

from ovgenai.families.base import TextFamily
from ovgenai.graphs import blocks
from ovgenai.graphs.columns import Columns
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE, DecoderGraph
from ovgenai.graphs.ops import Node, named
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings


class GPT2(TextFamily):
    def __init__(self, config: Settings) -> None:
        config.choice("add_cross_attention", False)
        config.choice("pruned_heads", {})
        # `reorder_and_upcast_attn` needs nothing: it changes only how half precision rounds.
        self._config = config
        self.hidden_size = config.count("hidden_size", config.count("n_embd", 768))
        self.vocab_size = config.count("vocab_size", 50257)
        self.context_length = config.count("max_position_embeddings", config.count("n_positions", 1024))
        self.windows = [None] * config.count("num_hidden_layers", config.count("n_layer", 12))
        self._heads = config.count("num_attention_heads", config.count("n_head", 12))
        if self.hidden_size % self._heads:
            raise config.error("n_head", f"is {self._heads}, which does not divide the width {self.hidden_size}")

    def embed(self, weights: Weights, ids: Node) -> Node:
        return blocks.embedding(ids, self._body(weights) / "wte", self.vocab_size, self.hidden_size)

    def _stack(self, weights: Weights, *, takes_ids: bool, columns: Columns) -> tuple[DecoderGraph, Node]:
        graph = DecoderGraph(embeddings_width=None if takes_ids else self.hidden_size, columns=columns)
        body = self._body(weights)
        x = self.embed(weights, graph.tokens) if takes_ids else graph.tokens
        x = x + blocks.embedding(graph.positions, (body / "wpe").at_least("f16"), self.context_length, self.hidden_size)
        for index in range(len(self.windows)):
            layer = body / "h" / index
            x = x + self._attention(graph, index, self._norm(x, layer / "ln_1"), layer / "attn")
            x = x + self._mlp(self._norm(x, layer / "ln_2"), layer / "mlp")
            x = graph.end_layer(index, x)
        return graph, named(self._norm(x, body / "ln_f"), LAST_HIDDEN_STATE)

    def _logits(self, weights: Weights, x: Node) -> Node:
        is_tied = self._config.get("tie_word_embeddings", bool, True)
        head = self._body(weights) / "wte" if is_tied else weights / "lm_head"
        return blocks.vocabulary_logits(x, head, self.vocab_size)

    def _body(self, weights: Weights) -> Weights:
        return weights.find("transformer", "", holding="wte.weight")

    def _norm(self, x: Node, weights: Weights) -> Node:
        return blocks.layer_norm(x, weights, self._config.get("layer_norm_epsilon", float, 1e-5))

    def _attention(self, graph: DecoderGraph, index: int, x: Node, weights: Weights) -> Node:
        config = self._config
        size = self.hidden_size
        scale = (size // self._heads) ** -0.5 if config.get("scale_attn_weights", bool, True) else 1.0
        if config.get("scale_attn_by_inverse_layer_idx", bool, False):
            scale /= index + 1
        parts = blocks.joined_linear(x, weights / "c_attn", [size] * 3, transposed=True)
        q, k, v = (blocks.split_heads(part, self._heads) for part in parts)
        return blocks.linear(graph.attend(index, q, k, v, scale=scale), weights / "c_proj", size, transposed=True)

    def _mlp(self, x: Node, weights: Weights) -> Node:
        act = blocks.activation(self._config, "activation_function", "gelu_new")
        x = blocks.linear(x, weights / "c_fc", self._config.count("n_inner", 4 * self.hidden_size), transposed=True)
        return blocks.linear(act(x), weights / "c_proj", self.hidden_size, transposed=True)
