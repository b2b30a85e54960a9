"""Writes a checkpoint with the shapes of Qwen3-TTS-12Hz-0.6B-Base and random weights, into the given folder."""

import sys
from pathlib import Path

import torch

from tests.support.families.qwen3_tts import build

_LAYERS = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
_LAYERS |= {"head_dim": 128, "rope_theta": 1e6}
_VOCODER = {"codebook_size": 2048, "codebook_dim": 512, "hidden_size": 512, "intermediate_size": 1024, "head_dim": 64}

if __name__ == "__main__":
    build(
        Path(sys.argv[1]),
        size="0b6",
        talker=_LAYERS | {"num_hidden_layers": 28, "text_hidden_size": 2048, "text_vocab_size": 151936},
        predictor=_LAYERS | {"num_hidden_layers": 5},
        speaker={"enc_dim": 1024},
        vocoder=_VOCODER,
        dtype=torch.bfloat16,
    )
