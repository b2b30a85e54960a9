"""Write a random checkpoint with the shapes of LFM2-350M, and SmolLM2's tokenizer."""

import sys
from pathlib import Path

import torch
import transformers as tf

from benchmarks.models import SMOLLM2
from benchmarks.random_weights import write_weights


def write_checkpoint(folder: Path) -> None:
    config = tf.Lfm2Config(
        hidden_size=1024,
        intermediate_size=6656,
        num_hidden_layers=16,
        num_attention_heads=16,
        full_attn_idxs=[2, 5, 8, 10, 12, 14],
    )
    with torch.device("meta"):
        model = tf.Lfm2ForCausalLM(config)
    config.save_pretrained(folder)
    tf.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
    write_weights(folder, ((name, tuple(weight.shape)) for name, weight in model.named_parameters()))


if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1]))
