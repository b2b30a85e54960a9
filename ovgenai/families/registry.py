"""Finds a folder's family by the `model_type` in its config.json. A look-alike architecture is one more row."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ovgenai.families import llama
from ovgenai.families.base import TextFamily, TextFamilyFactory, VisionFamily
from ovgenai.families.gemma3 import Gemma3
from ovgenai.families.gpt2 import GPT2
from ovgenai.families.idefics3 import Idefics3
from ovgenai.families.qwen2_vl import Qwen2VL, Qwen25VL
from ovgenai.settings import Settings

TEXT_FAMILIES: dict[str, TextFamilyFactory] = {
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "qwen2": llama.QWEN2,
    "qwen2_vl_text": llama.QWEN2_VL,
    "qwen3": llama.QWEN3,
    "phi3": llama.PHI3,
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
}
VISION_FAMILIES: dict[str, type[VisionFamily]] = {
    "idefics3": Idefics3,
    "smolvlm": Idefics3,
    "qwen2_vl": Qwen2VL,
    "qwen2_5_vl": Qwen25VL,
}


@dataclass(frozen=True)
class Architecture:
    name: str
    text: TextFamily
    vision: VisionFamily | None

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = Settings.read(folder / "config.json")
        name = config.get("model_type", str)
        config.choice("model_type", *VISION_FAMILIES, *TEXT_FAMILIES)
        vision = read_vision_family(folder)
        text = vision.text_config if vision else config
        if "tie_word_embeddings" in config:
            text = text.with_defaults({"tie_word_embeddings": config.values["tie_word_embeddings"]})
        return cls(name, TEXT_FAMILIES[text.choice("model_type", *TEXT_FAMILIES)](text), vision)


def read_vision_family(folder: Path) -> VisionFamily | None:
    """All that running a package needs of its family. None for a text model."""
    config = Settings.read(folder / "config.json")
    family = VISION_FAMILIES.get(config.get("model_type", str))
    return family(config, _image_processor(folder)) if family else None


def _image_processor(folder: Path) -> Settings:
    """transformers 5 saves it inside the processor's file."""
    joined = Settings.read(folder / "processor_config.json", optional=True)
    if "image_processor" in joined:
        return joined.section("image_processor")
    return Settings.read(folder / "preprocessor_config.json")
