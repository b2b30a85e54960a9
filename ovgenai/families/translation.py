"""MarianMT: a post-norm encoder and decoder with sinusoidal positions, and its SentencePiece models.

The decoder may be recurrent (SSRU).
"""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import ModelError
from ovgenai.families.base import ModelSpec
from ovgenai.graphs import blocks
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.ops import Node, arange, build_model, dim, f32, i64, parameter, pick, reshape, unsqueeze, width
from ovgenai.graphs.seq2seq import CrossDecoderGraph, Layers, padding_mask
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import CROSS_DECODER, SOURCE_ENCODER, TRANSLATION, DecoderConfig
from ovgenai.settings import Settings

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor


def read_pieces(path: Path) -> "SentencePieceProcessor":
    from sentencepiece import SentencePieceProcessor  # a bundle of other tasks lacks it

    model = SentencePieceProcessor()
    try:
        model.LoadFromSerializedProto(path.read_bytes())  # the library cannot open every Windows path itself
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"{path} is missing or not a SentencePiece model. Copy or download it again.") from error
    return model


SOURCE_PIECES = "source.spm"
TARGET_PIECES = "target.spm"
SOURCE_IDS = "vocab.json"
TARGET_IDS = "target_vocab.json"
OWN = "marian"
"""The section of config.json with what a model in Marian's own layout does otherwise than transformers."""

_DEFAULTS = {
    **{"vocab_size": 58101, "d_model": 1024, "max_position_embeddings": 1024},
    **{"decoder_start_token_id": 58100, "eos_token_id": 0, "forced_eos_token_id": 0},
    **{f"{side}_layers": 12 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 16 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 4096 for side in ("encoder", "decoder")},
}


class RecurrentLayers(Layers):
    """The simpler simple recurrent unit of Kim et al. 2019, in place of self-attention. It takes one token a call."""

    def look_back(self, graph: CrossDecoderGraph, index: int, x: Node, weights: Weights) -> Node:
        size = width(x)
        x = reshape(x, 0, 1, size)
        forget = op.sigmoid(blocks.linear(x, weights / "ssru.forget", size))
        new = (f32(1) - forget) * blocks.linear(x, weights / "ssru.input", size, bias=False)
        return op.relu(graph.carried(f"cell.{index}", graph.zeros(1, size), lambda past: forget * past + new))


class Marian(ModelSpec):
    task = TRANSLATION
    components = (SOURCE_ENCODER, CROSS_DECODER)
    unused_tensors = r"\.(shared|embed_tokens)\.weight$"  # copies of tied tables

    def __init__(self, folder: Path) -> None:
        self.config = config = Settings.read(folder / "config.json").with_defaults(_DEFAULTS)
        self.tokenizer_config = Settings.read(folder / "tokenizer_config.json", optional=True)
        has_two = self.tokenizer_config.get("separate_vocabs", bool, False)
        self.tokenizer_files = (SOURCE_PIECES, TARGET_PIECES, SOURCE_IDS, *[TARGET_IDS] * has_two)
        self._is_shared = config.get("share_encoder_decoder_embeddings", bool, True)
        self._size = config.count("d_model")
        self.source_words = config.count("vocab_size")
        words = self.source_words if self._is_shared else config.count("decoder_vocab_size", self.source_words)
        self.decoder_config = DecoderConfig(config.count("max_position_embeddings"), words)

    def graph(self, component: str, weights: Weights) -> ov.Model:
        return self._encoder(weights) if component == SOURCE_ENCODER else self._decoder(weights)

    def _encoder(self, root: Weights) -> ov.Model:
        ids, attention_mask = (parameter(name, [-1, -1], "i64") for name in ("input_ids", "attention_mask"))
        weights = root / "model.encoder"
        layers = self._layers("encoder", Layers)
        mask = padding_mask(attention_mask)
        x = self._embed(ids, self._table(root, "encoder"), self.source_words)
        x = x + pick(self._places(weights), unsqueeze(arange(dim(ids, 1)), 0))
        for index in range(self.config.count("encoder_layers")):
            x = layers.encoder_layer(x, weights / "layers" / index, mask)
        return build_model("encoder", {LAST_HIDDEN_STATE: x}, [ids, attention_mask])

    def _decoder(self, root: Weights) -> ov.Model:
        own = self.config.section(OWN)
        words = self.decoder_config.vocab_size
        weights = root / "model.decoder"
        is_recurrent = own.choice("decoder_cell", "self-attention", "ssru") == "ssru"
        layers = self._layers("decoder", RecurrentLayers if is_recurrent else Layers)
        graph = CrossDecoderGraph(self._size, is_batched=True)
        table = self._table(root, "decoder")
        # transformers gives a decoder's own table as many rows as the encoder's.
        is_padded = "weight" in table and root.reader.shape((table / "weight").path)[0] == self.source_words
        x = self._embed(graph.tokens, table, max(words, self.source_words) if is_padded else words)
        if own.get("starts_from_zeros", bool, False):
            x = x * unsqueeze(op.convert(op.greater(graph.positions, i64(0)), "f32"), 2)
        x = x + pick(self._places(weights), graph.positions)
        for index in range(self.config.count("decoder_layers")):
            x = layers.decoder_layer(graph, index, x, weights / "layers" / index)
        head = table if self.config.get("tie_word_embeddings", bool, True) else root / "lm_head"
        logits = blocks.vocabulary_logits(x, head, words)
        if "final_logits_bias" in root:
            logits = logits + f32(root.array("final_logits_bias", 1, words)[None])
        return graph.finish(logits)

    def _layers(self, side: str, kind: type[Layers]) -> Layers:
        act = blocks.activation(self.config, "activation_function", "gelu")
        heads = f"{side}_attention_heads"
        if self._size % self.config.count(heads):
            raise self.config.error(heads, f"is {self.config.count(heads)}, which does not divide d_model")
        eps = self.config.section(OWN).get("layer_norm_eps", float, 1e-5)
        return kind(self.config.count(heads), self.config.count(f"{side}_ffn_dim"), act, norm_first=False, eps=eps)

    def _table(self, root: Weights, side: str) -> Weights:
        """A file may keep any one of several tied copies."""
        shared = ("model.shared", "model.encoder.embed_tokens", "model.decoder.embed_tokens")
        names = shared if self._is_shared else (f"model.{side}.embed_tokens",)
        is_head = self.config.get("tie_word_embeddings", bool, True) and (self._is_shared or side == "decoder")
        return root.find(*names, *["lm_head"] * is_head, holding="weight")

    def _embed(self, ids: Node, table: Weights, rows: int) -> Node:
        x = blocks.embedding(ids, table, rows, self._size)
        return x * f32(math.sqrt(self._size)) if self.config.get("scale_embedding", bool, False) else x

    def _places(self, weights: Weights) -> Node:
        """The table of positions. Older checkpoints store it."""
        count = self.decoder_config.context_length
        size = self._size
        if "embed_positions.weight" in weights:
            return f32(weights.array("embed_positions.weight", count, size))
        # Marian's slowest wave has exactly the frequency 1/10000, where transformers stops one step short of it.
        span = size - 2 if self.config.section(OWN).get("full_frequency_range", bool, False) else size
        angles = np.arange(count)[:, None] / 10000 ** (np.arange(0, size, 2) / span)
        return f32(np.hstack([np.sin(angles), np.cos(angles[:, : size // 2])]))
