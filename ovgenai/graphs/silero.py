"""Silero's voice activity detector, for a whole window of audio in one call."""

from collections.abc import Mapping

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.graphs.ops import f32, i64, parameter, reshape

FRAMES = "frames"
RATE = 16_000
FRAME = 512
"""The samples that the detector judges at a time."""
CONTEXT = 64
"""The samples before a frame that the detector sees with it."""
_HOP = 128
_STRIDES = (1, 2, 2, 1)
_GATES = [1, 0, 2, 3]
"""PyTorch's input, forget, cell and output gates, in OpenVINO's order."""


def speech_probabilities(weights: Mapping[str, np.ndarray]) -> ov.Model:
    """The graph from `[frames, CONTEXT + FRAME]`, in order, to each frame's probability of speech."""
    frames = parameter(FRAMES, [-1, CONTEXT + FRAME], "f32")
    x = reshape(op.pad(frames, i64([0, 0]), i64([0, CONTEXT]), "reflect"), 0, 1, -1)
    x = op.convolution(x, f32(weights["stft.forward_basis_buffer"]), [_HOP], [0], [0], [1])
    x = op.sqrt(op.add(*op.split(op.multiply(x, x), i64(1), 2).outputs()))
    for index, stride in enumerate(_STRIDES):
        kernel, bias = (weights[f"encoder.{index}.reparam_conv.{kind}"] for kind in ("weight", "bias"))
        x = op.relu(op.add(op.convolution(x, f32(kernel), [stride], [1], [1], [1]), f32(bias[:, None])))

    def gates(name: str) -> np.ndarray:
        tensor = weights[f"decoder.rnn.{name}"]
        return np.concatenate(np.stack(np.split(tensor, 4))[_GATES])[None]

    size = weights["decoder.rnn.weight_hh"].shape[1]
    state = f32(np.zeros((1, 1, size)))
    count = op.gather(op.shape_of(frames), i64([0]), i64(0))
    cell = f32(gates("weight_ih")), f32(gates("weight_hh")), f32(gates("bias_ih") + gates("bias_hh"))
    x = op.lstm_sequence(reshape(x, 1, -1, size), state, state, count, *cell, size, "forward").output(0)
    x = op.matmul(op.relu(x), f32(weights["decoder.decoder.2.weight"].reshape(-1, 1)), False, False)
    x = op.sigmoid(op.add(x, f32(weights["decoder.decoder.2.bias"])))
    return ov.Model([reshape(x, -1)], [frames], "silero_vad")
