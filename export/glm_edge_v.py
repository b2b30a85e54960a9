"""GLM-Edge-V. Every picture costs 578 tokens, whatever its size."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "zai-org/glm-edge-v-2b") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("What is this?", images=[PHOTO], max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
