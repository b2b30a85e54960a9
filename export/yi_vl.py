"""Yi-VL. Its weights are pickles, which are read without torch. Every picture costs 1024 tokens of 4096."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "01-ai/Yi-VL-6B") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("What is this?", images=[PHOTO], pruning_ratio=50, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
