"""Phi-4-multimodal. A crop of 448x448 pixels costs 256 tokens, as does the overview, and a second of audio 12.5."""

import sys
from pathlib import Path

import ovgenai

SAMPLES = Path(__file__).parents[1] / "samples"


def main(out: str, model: str = "microsoft/Phi-4-multimodal-instruct") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    media = {"images": [SAMPLES / "coffee.jpg"], "audios": [SAMPLES / "question.wav"]}
    print(pipe.generate("<|image_1|><|audio_1|>", **media, max_visual_tokens=1024, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
