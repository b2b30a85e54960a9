"""The speaker encoder: ECAPA-TDNN without batch norms, from samples to one vector."""

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.speech.qwen3_tts.script import RATE
from ovgenai.graphs import spectra
from ovgenai.graphs.blocks import conv1d
from ovgenai.graphs.ops import Node, build_model, f32, i64, named, parameter, permute, reshape, take
from ovgenai.graphs.spectra import FEATURES, SAMPLES
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_FFT = 1024
_HOP = 256
_MELS = 128
_DEFAULTS = {
    **{
        "enc_channels": [512, 512, 512, 512, 1536],
        "enc_kernel_sizes": [5, 3, 3, 3, 1],
        "enc_dilations": [1, 2, 3, 4, 1],
    },
    **{"enc_dim": 1024, "enc_attention_channels": 128, "enc_res2net_scale": 8, "enc_se_channels": 128},
}


def speaker_encoder(config: Settings, weights: Weights, size: int) -> ov.Model:
    config = config.with_defaults(_DEFAULTS)
    for key, value in {"mel_dim": _MELS, "sample_rate": RATE, "enc_dim": size}.items():
        config.choice(key, value)
    lists = [config.get(f"enc_{key}", list) for key in ("channels", "kernel_sizes", "dilations")]
    if len(set(map(len, lists))) > 1 or len(lists[0]) < 3:
        raise config.error("enc_channels", "must have as many entries as enc_kernel_sizes and enc_dilations")
    first, *middle, last = zip(*lists, strict=True)
    samples = parameter(SAMPLES, [1, -1], "f32")
    states = [_tdnn(named(_log_mels(samples), FEATURES), weights / "blocks.0", *first)]
    for index, form in enumerate(middle, 1):
        states.append(_block(states[-1], weights / "blocks" / index, config, *form))
    x = _tdnn(op.concat(states[1:], 1), weights / "mfa", *last)
    overall = [op.broadcast(part, op.shape_of(x)) for part in _statistics(x, op.softmax(x * f32(0), 2))]
    scores = op.tanh(_tdnn(op.concat([x, *overall], 1), weights / "asp.tdnn", config.count("enc_attention_channels")))
    pooled = op.concat(_statistics(x, op.softmax(conv1d(scores, weights / "asp.conv", last[0], 1), 2)), 1)
    vector = reshape(conv1d(pooled, weights / "fc", size, 1), 1, size)
    return build_model("speaker", {"speaker_embedding": vector}, [samples])


def _log_mels(samples: Node) -> Node:
    frames = spectra.framed(spectra.reflected(samples, (_FFT - _HOP) // 2), _FFT, _HOP)
    magnitudes = op.sqrt(spectra.power_spectrum(frames, spectra.hann(_FFT), _FFT) + f32(1e-9))
    mels = op.matmul(magnitudes, f32(spectra.slaney_filters(RATE, _FFT, _MELS, RATE / 2)), False, True)
    return permute(op.log(op.maximum(mels, f32(1e-5))), 0, 2, 1)


def _tdnn(x: Node, weights: Weights, out: int, size: int = 1, dilation: int = 1) -> Node:
    if reach := dilation * (size - 1) // 2:
        x = op.pad(x, i64([0, 0, reach]), i64([0, 0, reach]), "reflect")
    return op.relu(conv1d(x, weights / "conv", out, size, dilation=dilation))


def _block(x: Node, weights: Weights, config: Settings, out: int, size: int, dilation: int) -> Node:
    """Res2Net between two plain layers, and a gate on each channel."""
    y = _tdnn(x, weights / "tdnn1", out)
    share = out // config.count("enc_res2net_scale")
    parts = [take(y, start, start + share, 1) for start in range(0, out, share)]
    for index in range(1, len(parts)):
        source = parts[index] + parts[index - 1] if index > 1 else parts[index]
        parts[index] = _tdnn(source, weights / "res2net_block.blocks" / (index - 1), share, size, dilation)
    y = _tdnn(op.concat(parts, 1), weights / "tdnn2", out)
    mean = op.reduce_mean(y, i64([2]), keep_dims=True)
    gate = conv1d(mean, weights / "se_block.conv1", config.count("enc_se_channels"), 1)
    return x + y * op.sigmoid(conv1d(op.relu(gate), weights / "se_block.conv2", out, 1))


def _statistics(x: Node, shares: Node) -> list[Node]:
    """The mean and the deviation over time, weighted by `shares`."""
    mean = op.reduce_sum(x * shares, i64([2]), keep_dims=True)
    variance = op.reduce_sum(op.squared_difference(x, mean) * shares, i64([2]), keep_dims=True)
    return [mean, op.sqrt(op.maximum(variance, f32(1e-12)))]
