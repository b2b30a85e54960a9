"""Write a random checkpoint with the shapes of Qwen3.5-4B."""

import sys
from pathlib import Path

import torch
import transformers as tf

from benchmarks.random_weights import write_weights
from tests.support import vocabularies
from tests.support.families.qwen3_vl import PIXELS, THINKING

_TEXT = {"hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32, "tie_word_embeddings": True}
_VISION = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560}


def write_checkpoint(folder: Path) -> None:
    """The other sizes are transformers' defaults. The tokenizer knows a few hundred of the table's ids."""
    config = tf.Qwen3_5Config(text_config=_TEXT, vision_config=_VISION, tie_word_embeddings=True)
    with torch.device("meta"):
        model = tf.Qwen3_5ForConditionalGeneration(config)
    config.save_pretrained(folder)
    vocabularies.qwen(THINKING).save_pretrained(folder)
    tf.Qwen2VLImageProcessor(size={"shortest_edge": 65536, "longest_edge": 16777216}, **PIXELS).save_pretrained(folder)
    write_weights(folder, ((name, tuple(weight.shape)) for name, weight in model.named_parameters()))


if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1]))
