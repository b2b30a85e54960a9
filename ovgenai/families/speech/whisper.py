"""Whisper: a log-mel spectrogram of a window of speech, an encoder, and a decoder that attends to it."""

import math
from pathlib import Path

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import ModelSpec
from ovgenai.graphs import blocks, spectra
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.ops import build_model, f32, i64, parameter, permute, take
from ovgenai.graphs.seq2seq import CrossDecoderGraph, Layers
from ovgenai.graphs.spectra import FEATURES, SAMPLES
from ovgenai.graphs.surgery import prepend
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import CROSS_DECODER, SOURCE_ENCODER, TRANSCRIPTION, DecoderConfig
from ovgenai.settings import Settings

_DEFAULTS = {
    **{"vocab_size": 51865, "num_mel_bins": 80, "d_model": 384},
    **{"max_source_positions": 1500, "max_target_positions": 448},
    **{f"{side}_layers": 4 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 6 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 1536 for side in ("encoder", "decoder")},
}
_EPS = 1e-5


class Whisper(ModelSpec):
    task = TRANSCRIPTION
    components = (SOURCE_ENCODER, CROSS_DECODER)
    unused_tensors = r"^proj_out\.weight$"  # the copy of a tied head

    def __init__(self, folder: Path) -> None:
        self.config = config = Settings.read(folder / "config.json").with_defaults(_DEFAULTS)
        self.decoder_config = DecoderConfig(config.count("max_target_positions"), config.count("vocab_size"))
        joined = Settings.read(folder / "processor_config.json", optional=True)
        if "feature_extractor" in joined:  # as transformers 5 saves it
            processor = joined.section("feature_extractor")
        else:
            processor = Settings.read(folder / "preprocessor_config.json")
        self._mels = config.count("num_mel_bins")
        self._positions = config.count("max_source_positions")
        processor.choice("feature_size", self._mels)
        processor.choice("dither", 0)
        self.rate = processor.count("sampling_rate", 16000)
        self._hop = processor.count("hop_length", 160)
        self._fft = processor.count("n_fft", 400)
        self.step = 2 * self._hop
        """The samples in one position of the encoder, and in one step of the timestamps."""
        self.window = self._positions * self.step
        self.source_cache_bytes = 2 * 4 * config.count("decoder_layers") * self._positions * config.count("d_model")
        """The size of one window's cross-attention keys and values, in f32."""
        if (seconds := processor.count("chunk_length", 30)) * self.rate != self.window:
            raise processor.error("chunk_length", f"is {seconds} s, but the encoder takes {self.window / self.rate:g}")

    def graph(self, component: str, weights: Weights) -> ov.Model:
        if component == SOURCE_ENCODER:
            return self.with_front_end(self._encoder(weights.find("model.encoder", "encoder", holding="conv1.weight")))
        return self._decoder(weights, weights.find("model.decoder", "decoder", holding="embed_tokens.weight"))

    def with_front_end(self, encoder: ov.Model) -> ov.Model:
        """The encoder, taking one window of `samples`. `input_features` stays as a cut point."""
        samples = parameter(SAMPLES, [1, self.window], "f32")
        padded = take(spectra.reflected(samples, self._fft // 2), 0, -self._hop, 1)  # the last frame is dropped
        power = spectra.power_spectrum(spectra.framed(padded, self._fft, self._hop), spectra.hann(self._fft), self._fft)
        mels = op.matmul(power, f32(spectra.slaney_filters(self.rate, self._fft, self._mels, 8000)), False, True)
        levels = op.log(op.maximum(mels, f32(1e-10))) * f32(1 / math.log(10))
        levels = op.maximum(levels, op.reduce_max(levels, i64([1, 2]), keep_dims=True) - f32(8))
        return prepend(encoder, {FEATURES: permute(levels * f32(0.25) + f32(1), 0, 2, 1)})

    def _layers(self, side: str) -> Layers:
        act = blocks.activation(self.config, "activation_function", "gelu")
        count = self.config.count
        return Layers(count(f"{side}_attention_heads"), count(f"{side}_ffn_dim"), act, norm_first=True, key_bias=False)

    def _encoder(self, weights: Weights) -> ov.Model:
        size = self.config.count("d_model")
        layers = self._layers("encoder")
        features = parameter(FEATURES, [1, self._mels, 2 * self._positions], "f32")
        x = blocks.gelu(blocks.conv1d(features, weights / "conv1", size, 3, pads=(1, 1)))
        x = blocks.gelu(blocks.conv1d(x, weights / "conv2", size, 3, stride=2, pads=(1, 1)))
        x = permute(x, 0, 2, 1) + f32(weights.array("embed_positions.weight", self._positions, size)[None])
        for index in range(self.config.count("encoder_layers")):
            x = layers.encoder_layer(x, weights / "layers" / index)
        x = blocks.layer_norm(x, weights / "layer_norm", _EPS)
        return build_model("encoder", {LAST_HIDDEN_STATE: x}, [features])

    def _decoder(self, root: Weights, weights: Weights) -> ov.Model:
        size = self.config.count("d_model")
        layers = self._layers("decoder")
        decoder_config = self.decoder_config
        graph = CrossDecoderGraph(size, is_batched=False)  # `batch_sources` batches it at load
        table = weights / "embed_tokens"
        places = (weights / "embed_positions").at_least("f16")
        x = blocks.embedding(graph.tokens, table, decoder_config.vocab_size, size)
        x = x + blocks.embedding(graph.positions, places, decoder_config.context_length, size)
        for index in range(self.config.count("decoder_layers")):
            x = layers.decoder_layer(graph, index, x, weights / "layers" / index)
        head = table if self.config.get("tie_word_embeddings", bool, True) else root / "proj_out"
        x = blocks.layer_norm(x, weights / "layer_norm", _EPS)
        return graph.finish(blocks.vocabulary_logits(x, head, decoder_config.vocab_size))
