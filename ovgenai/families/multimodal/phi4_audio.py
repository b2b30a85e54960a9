"""Phi-4-multimodal's audio encoder: log-mel features, convolutions that subsample by eight, and a Conformer."""

import math

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.families.processing.audio import OVERLAP, RATE, AudioFamily, AudioSegment
from ovgenai.graphs import blocks, spectra
from ovgenai.graphs.ops import (
    END,
    Node,
    arange,
    build_model,
    dim,
    f32,
    i64,
    parameter,
    permute,
    pick,
    reshape,
    shape,
    take,
    unsqueeze,
    width,
)
from ovgenai.graphs.spectra import FEATURES, SAMPLES
from ovgenai.graphs.surgery import prepend
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_WINDOW = 500
"""The most tokens that attention spans."""
_HALVINGS = 3
_REDUCTION = 8
_EPS = 1e-5
_RELEASED_DESIGN = {"input_layer": "nemo_conv", "causal": True, "batch_norm": False, "bias_in_glu": True}
_RELEASED_DESIGN |= {"ext_pw_kernel_size": 1, "linear_glu_in_convm": False, "attention_group_size": 1}
_RELEASED_EMBEDDING = {"projection_cls": "mlp", "downsample_rate": 1, "use_qformer": False}
_RELEASED_EMBEDDING |= {"use_conv_downsample": False, "compression_rate": _REDUCTION}
_PROJECTIONS = (("vision_speech", "vision"), ("speech", "speech"))
"""The names that transformers and the makers give to each mode's projection."""


class Phi4Audio(AudioFamily):
    tag = "<|audio_{}|>"

    def __init__(self, config: Settings, processor: Settings) -> None:
        if config.get("model_type", str) == "phi4mm":
            self._config = audio = self._read_released(config)
        else:
            self._config = audio = config.section("audio_config")
            self._size = audio.count("hidden_size", 1024)
            self._heads = audio.count("num_attention_heads", 16)
            self._inner = audio.count("intermediate_size", 1536)
            self._channels = audio.count("nemo_conv_channels", 1024)
            self._reach = audio.count("bias_max_distance", 1000)
            audio.choice("bias_symmetric", False)
            audio.choice("downsample_rate", 1)
        audio.choice("time_reduction", _REDUCTION)
        audio.choice("chunk_size", -1)
        for key in ("ext_pw_out_channel", "depthwise_separable_out_channel", "depthwise_seperable_out_channel"):  # sic
            audio.choice(key, self._size)
        self._mels = audio.count("input_size", 80)
        self._processor = processor
        fixed = {"feature_size": self._mels, "sampling_rate": RATE, "audio_compression_rate": _REDUCTION}
        for key, value in (fixed | {"audio_downsample_rate": 1, "audio_feat_stride": 1}).items():
            processor.choice(key, value)
        self.shortest = processor.count("win_length", 400)
        self._hop = processor.count("hop_length", 160)

    def _read_released(self, config: Settings) -> Settings:
        config.section("audio_processor").choice("name", "cascades")
        audio = config.section("audio_processor").section("config")
        embedding = config.section("embd_layer").section("audio_embd_layer")
        for section, design in ((audio, _RELEASED_DESIGN), (embedding, _RELEASED_EMBEDDING)):
            for key, value in design.items():
                section.choice(key, value)
        self._size, self._heads, self._inner = map(audio.count, ("attention_dim", "attention_heads", "linear_units"))
        convolutions = audio.section("nemo_conv_settings")
        bias = audio.section("relative_attention_bias_args")
        convolutions.choice("subsampling", "dw_striding")
        convolutions.choice("is_causal", False)
        bias.choice("type", "t5")
        bias.choice("t5_bias_symmetric", False)
        self._channels = convolutions.count("conv_channels")
        self._reach = bias.count("t5_bias_max_distance", 1000)
        return audio

    def plan(self, samples: int) -> list[AudioSegment]:
        """The reference subsamples a whole recording at once. One token of overlap gives the same in flat memory."""
        tokens = math.ceil(((samples - self.shortest) // self._hop + 1) / _REDUCTION)
        step = _REDUCTION * self._hop
        segments = []
        for first in range(0, tokens, _WINDOW):
            overlap = min(first, 1)
            stop = min(samples, (first + _WINDOW) * step - self._hop + self.shortest)
            segments.append(AudioSegment((first - overlap) * step, stop, overlap, min(_WINDOW, tokens - first)))
        return segments

    def graph(self, weights: Weights, hidden_size: int) -> ov.Model:
        features = parameter(FEATURES, [1, -1, self._mels], "f32")
        overlap = parameter(OVERLAP, [1], "i64")
        weights = weights / "model.embed_tokens_extend.audio_embed"
        x = self._encode(features, overlap, weights / "encoder")
        modes = []
        for name, released in _PROJECTIONS:
            up, down = (
                weights.find(f"{side}_proj_for_{name}", f"audio_projection.{released}.{index}", holding="weight")
                for side, index in (("up", 0), ("down", 2))
            )
            modes.append(blocks.mlp(x, up, down, hidden_size, blocks.gelu, hidden_size))
        encoder = build_model("audio_encoder", {"embeddings": op.concat(modes, 0)}, [features, overlap])
        return prepend(encoder, {FEATURES: self._features(parameter(SAMPLES, [1, -1], "f32"))})

    def _features(self, samples: Node) -> Node:
        processor = self._processor
        size = self._processor.count("n_fft", 512)
        frames = spectra.framed(samples, self.shortest, self._hop)
        frames = spectra.emphasised(frames, self.shortest, processor.get("preemphasis", float, 0.97))
        power = spectra.power_spectrum(frames, np.hamming(self.shortest) * 2**15, size)
        band = processor.get("mel_min_frequency", float, 0.0), processor.get("mel_max_frequency", float, 7690.0)
        mels = op.matmul(power, f32(spectra.kaldi_filters(RATE, size, self._mels, *band)), False, True)
        return op.log(op.maximum(mels, f32(1)))

    def _encode(self, features: Node, overlap: Node, weights: Weights) -> Node:
        mean, scale = (weights.array(f"encoder_embedding.global_{name}", self._mels) for name in ("mean", "invstd"))
        x = take(self._subsample((features - f32(mean)) * f32(scale), weights / "embed"), overlap, END, 1)
        tokens = dim(x, 1)
        # The reference fills the last of several windows with zeros, and attends to them.
        x = op.pad(x, shape(0, 0, 0), shape(0, (i64(_WINDOW) - tokens) * overlap, 0), "constant", f32(0))
        places = arange(dim(x, 1))
        x = reshape(x, 1, -1, self._size)
        distances = unsqueeze(places, 0) - unsqueeze(places, 1) + i64(self._reach)
        table = weights.array("relative_attention_bias_layer.bias_values.weight", 2 * self._reach, self._heads)
        bias = pick(f32(table.T[None]), op.minimum(op.maximum(distances, i64(0)), i64(len(table) - 1)), axis=2)
        for index in range(self._config.count("num_blocks", 24)):
            x = self._layer(x, bias, weights / "encoders" / index)
        return take(x, 0, tokens, 1)

    def _subsample(self, features: Node, weights: Weights) -> Node:
        act = blocks.activation(self._config, "nemo_activation", "relu")
        layers = weights / "conv"
        channels = self._channels
        x = act(_conv2d(unsqueeze(features, 1), layers / 0, channels, 3, stride=2))
        for index in range(2, 3 * _HALVINGS - 1, 3):
            x = _conv2d(x, layers / index, channels, 3, stride=2, is_depthwise=True)
            x = act(_conv2d(x, layers / (index + 1), channels, 1))
        return blocks.linear(reshape(permute(x, 0, 2, 1, 3), 0, 0, channels * width(x)), weights / "out", self._size)

    def _layer(self, x: Node, bias: Node, weights: Weights) -> Node:
        x = x + self._feed_forward(x, weights / "feed_forward_in") * f32(0.5)
        x = x + self._attention(blocks.layer_norm(x, weights / "layer_norm_att", _EPS), bias, weights / "self_attn")
        x = x + self._convolution(x, weights / "conv")
        x = x + self._feed_forward(x, weights / "feed_forward_out") * f32(0.5)
        return blocks.layer_norm(x, weights / "layer_norm", _EPS)

    def _feed_forward(self, x: Node, weights: Weights) -> Node:
        joined = weights.find("gate_up_proj", "net.0.linear", holding="weight")
        up, gate = blocks.joined_linear(blocks.layer_norm(x, weights / "layer_norm", _EPS), joined, [self._inner] * 2)
        gated = up * blocks.activation(self._config, "activation", "swish")(gate)
        return blocks.linear(gated, weights.find("down_proj", "net.2", holding="weight"), self._size)

    def _attention(self, x: Node, bias: Node, weights: Weights) -> Node:
        names = ("q", "k", "v", "out")
        *modules, out = (weights.find(f"{name[0]}_proj", f"linear_{name}", holding="weight") for name in names)
        q, k, v = (blocks.split_heads(blocks.linear(x, module, self._size), self._heads) for module in modules)
        return blocks.linear(blocks.join_heads(op.scaled_dot_product_attention(q, k, v, bias)), out, self._size)

    def _convolution(self, x: Node, weights: Weights) -> Node:
        config = self._config
        size = self._size
        glu = weights / "glu"
        separable = weights / "dw_sep_conv_1d"
        x = blocks.layer_norm(x, weights / "layer_norm", _EPS)
        halves = blocks.joined_linear(x, glu / "ext_pw_conv_1d", [size] * 2)
        up, gate = (half + f32(glu.array(f"b{n}", 1, size, 1).swapaxes(1, 2)) for n, half in enumerate(halves, 1))
        x = permute(up * blocks.activation(config, "conv_glu_type", "swish")(gate), 0, 2, 1)
        kernel = config.count("kernel_size", 3)
        channels = size * config.count("depthwise_multiplier", 1)
        x = blocks.conv1d(x, separable / "dw_conv", channels, kernel, pads=(kernel - 1, 0), groups=size)
        act = blocks.activation(config, "conv_activation", "swish")
        return blocks.mlp(permute(x, 0, 2, 1), separable / "pw_conv", weights / "ext_pw_conv_1d", size, act, size)


def _conv2d(x: Node, weights: Weights, out: int, size: int, *, stride: int = 1, is_depthwise: bool = False) -> Node:
    inputs = 1 if is_depthwise else x.get_output_partial_shape(0)[1].get_length()
    matrix = weights.at_least("f16").matrix(out, inputs * size**2)
    kernel = reshape(matrix, out, *[1] * is_depthwise, inputs, size, size)
    convolve = op.group_convolution if is_depthwise else op.convolution
    pads = [size // 2] * 2
    return convolve(x, kernel, [stride] * 2, pads, pads, [1, 1]) + f32(weights.array("bias", out).reshape(1, -1, 1, 1))
