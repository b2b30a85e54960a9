"""Finds a folder's family by the `model_type` in its config.json. A look-alike architecture is one more row."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.base import ModelSpec, TextFamily, TextFamilyFactory, VisionFamily
from ovgenai.families.multimodal.gemma3 import Gemma3Vision
from ovgenai.families.multimodal.gemma4 import Gemma4Unified, Gemma4Vision
from ovgenai.families.multimodal.glm_edge_v import GlmEdgeV
from ovgenai.families.multimodal.glm_ocr import GlmOcr
from ovgenai.families.multimodal.idefics3 import Idefics3, SmolVLM
from ovgenai.families.multimodal.lfm2_vl import Lfm2VL
from ovgenai.families.multimodal.llava import Llava
from ovgenai.families.multimodal.llava_next import LlavaNext
from ovgenai.families.multimodal.minicpmv import MiniCPMV
from ovgenai.families.multimodal.paddleocr_vl import PaddleOcrVL
from ovgenai.families.multimodal.phi3_v import Phi3V
from ovgenai.families.multimodal.phi4_multimodal import Phi4Multimodal
from ovgenai.families.multimodal.pixtral import Mistral3, Pixtral
from ovgenai.families.multimodal.qwen2_vl import Qwen2VL, Qwen25VL
from ovgenai.families.multimodal.qwen3_vl import Qwen3VL, Qwen3VLMoe, Qwen35VL, Qwen35VLMoe
from ovgenai.families.multimodal.yi_vl import YiVL
from ovgenai.families.processing.audio import AudioFamily
from ovgenai.families.processing.page_readers import PageReader, find_page_reader
from ovgenai.families.processing.settings import processor_settings
from ovgenai.families.processing.video import VideoFormat
from ovgenai.families.scoring.bert import Bert, MPNet
from ovgenai.families.scoring.clip import Clip, Siglip, SiglipNaFlex
from ovgenai.families.scoring.decoder_embedder import DecoderEmbedder
from ovgenai.families.scoring.heads import HEAD_SETTINGS, ScorerSpec
from ovgenai.families.scoring.modernbert import ModernBert
from ovgenai.families.scoring.pooling import is_pooled
from ovgenai.families.speech.qwen3_tts.spec import Qwen3TTS
from ovgenai.families.speech.whisper import Whisper
from ovgenai.families.text import llama
from ovgenai.families.text.gemma3 import Gemma3
from ovgenai.families.text.gemma4 import Gemma4, gemma4_unified
from ovgenai.families.text.glm import Glm, GlmOcrText
from ovgenai.families.text.gpt2 import GPT2
from ovgenai.families.text.gpt_oss import GptOss
from ovgenai.families.text.granite import Granite, Granite4, GraniteMoe
from ovgenai.families.text.lfm2 import Lfm2, Lfm2Moe
from ovgenai.families.text.ministral3 import Ministral3
from ovgenai.families.text.qwen3_5 import Qwen35, Qwen35Backbone
from ovgenai.families.text.qwen_moe import QWEN3_MOE, QWEN3_VL_MOE, Qwen35Moe
from ovgenai.families.text.smollm3 import SmolLM3
from ovgenai.families.translation import Marian
from ovgenai.graphs.columns import PLAIN
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.weights import Weights
from ovgenai.media.pages import PDF_DPI
from ovgenai.package.manifest import AUDIO, DECODER, EMBEDDINGS, TEXT_DECODER, VISION
from ovgenai.settings import Settings

TEXT_FAMILIES: dict[str, TextFamilyFactory] = {
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "qwen2": llama.QWEN2,
    "qwen2_vl_text": llama.QWEN2_VL,
    "qwen3": llama.QWEN3,
    "qwen3_vl_text": llama.QWEN3_VL,
    "phi3": llama.PHI3,
    "gemma3_text": Gemma3,
    "glm": Glm,
    "granite": Granite,
    "granitemoe": GraniteMoe,
    "granitemoehybrid": Granite4,
    "qwen3_moe": QWEN3_MOE,
    "qwen3_vl_moe_text": QWEN3_VL_MOE,
    "qwen3_5_text": Qwen35,
    "qwen3_5_moe_text": Qwen35Moe,
    "lfm2": Lfm2,
    "lfm2_moe": Lfm2Moe,
    "gemma4_text": Gemma4,
    "gemma4_unified_text": gemma4_unified,
    "gpt_oss": GptOss,
    "ministral3": Ministral3,
    "smollm3": SmolLM3,
    "paddleocr_vl_text": llama.PADDLEOCR_VL,
    "glm_ocr_text": GlmOcrText,
    "gpt2": GPT2,
}
VISION_FAMILIES: dict[str, type[VisionFamily]] = {
    "idefics3": Idefics3,
    "smolvlm": SmolVLM,
    "qwen2_vl": Qwen2VL,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
    "qwen3_vl_moe": Qwen3VLMoe,
    "qwen3_5": Qwen35VL,
    "qwen3_5_moe": Qwen35VLMoe,
    "gemma3": Gemma3Vision,
    "gemma4": Gemma4Vision,
    "gemma4_unified": Gemma4Unified,
    "lfm2_vl": Lfm2VL,
    "paddleocr_vl": PaddleOcrVL,
    "glm_ocr": GlmOcr,
    "llava": Llava,
    "llava_next": LlavaNext,
    "yi_vl": YiVL,
    "pixtral": Pixtral,
    "mistral3": Mistral3,
    "minicpmv": MiniCPMV,
    "glm_edge_v": GlmEdgeV,
    "phi3_v": Phi3V,
    "phi4_multimodal": Phi4Multimodal,
    "phi4mm": Phi4Multimodal,
}
BACKBONES: dict[str, TextFamilyFactory] = TEXT_FAMILIES | dict.fromkeys(("qwen3_5", "qwen3_5_text"), Qwen35Backbone)
"""The decoders that CLM and KEV may be built on."""
ENCODERS = {"bert": Bert, "roberta": Bert, "xlm-roberta": Bert, "mpnet": MPNet}
OTHER_FAMILIES: dict[str, Callable[[Path], ModelSpec]] = {
    "whisper": Whisper,
    "marian": Marian,
    "qwen3_tts": Qwen3TTS,
    **ENCODERS,
    "modernbert": ModernBert,
    "clip": Clip,
    "siglip": Siglip,
    "siglip2": SiglipNaFlex,
}
FAMILIES = (*VISION_FAMILIES, *TEXT_FAMILIES, *OTHER_FAMILIES)
NATIVE = ", ".join(name for name in FAMILIES if not name.endswith("_text"))
"""The families that the native front end builds, listed for messages."""


def family_name(config: Settings) -> str:
    """The `model_type`, unless several architectures share that."""
    name = config.get("model_type", str)
    if name == "llava" and "mm_vision_tower" in config:
        return "yi_vl"
    if name == "llava" and config.section("vision_config").values.get("model_type") == "pixtral":
        return "pixtral"
    return "glm_edge_v" if name == "glm" and "vision_config" in config else name


@dataclass
class LanguageModelSpec(ModelSpec):
    """A language model, perhaps with a vision tower and an audio encoder."""

    text: TextFamily
    vision: VisionFamily | None
    audio: AudioFamily | None = None

    def __post_init__(self) -> None:
        self.components = (VISION, EMBEDDINGS, DECODER) if self.vision else (TEXT_DECODER,)
        self.components += (AUDIO,) if self.audio else ()
        self.modes = self.vision.modes if self.vision else ()
        self.decoder_config = self.text.decoder_config
        self.unused_tensors = "|".join(filter(None, (part.unused_tensors for part in (self.text, self.vision) if part)))

    def graph(self, component: str, weights: Weights) -> ov.Model:
        text = self.text
        vision = self.vision
        if vision and component == VISION:
            return fuse_preprocessing(vision.encoder(weights, text.hidden_size), vision.preprocessing)
        if self.audio and component == AUDIO:
            return self.audio.graph(weights, text.hidden_size)
        if component == EMBEDDINGS:
            ids = parameter("input_ids", [-1, -1], "i64")
            return build_model("embeddings", {"inputs_embeds": text.embed(weights, ids)}, [ids])
        return text.decoder(weights, takes_ids=component == TEXT_DECODER, columns=vision.columns if vision else PLAIN)

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = Settings.read(folder / "config.json")
        config.choice("model_type", *VISION_FAMILIES, *TEXT_FAMILIES)
        vision = read_vision_family(folder)
        text = vision.text_config if vision else config
        if "tie_word_embeddings" in config:
            text = text.with_defaults({"tie_word_embeddings": config.values["tie_word_embeddings"]})
        audio = vision.audio(processor_settings(folder, "audio")) if vision else None
        family = TEXT_FAMILIES[text.choice("model_type", *TEXT_FAMILIES)](text)
        if family.is_two_way:
            raise ModelError(f"{folder} is an embedder, but has no modules.json to say how it pools. Copy it whole.")
        config.choice("is_causal", True)
        return cls(family, vision, audio)


def read_spec(folder: Path) -> ModelSpec:
    config = Settings.read(folder / "config.json")
    if (folder / HEAD_SETTINGS).exists():
        text = config.section("text_config") if "text_config" in config else config
        return ScorerSpec(folder, BACKBONES[config.choice("model_type", *BACKBONES)](text))
    name = family_name(config)
    if name in VISION_FAMILIES and is_pooled(folder):
        raise ModelError(f"{folder / 'modules.json'} makes this {name} an embedder. For pictures, use CLIP or SigLIP.")
    if name in TEXT_FAMILIES and is_pooled(folder):
        return DecoderEmbedder(folder, TEXT_FAMILIES[name](config))
    return OTHER_FAMILIES.get(config.choice("model_type", *FAMILIES), LanguageModelSpec.read)(folder)


@dataclass(frozen=True)
class Modalities:
    """How a model takes pictures, video and audio: all that running a package needs of its family."""

    pictures: VisionFamily
    video: VideoFormat
    audio: AudioFamily | None = None
    page_reader: PageReader | None = None
    """How to ask for a page, if the model was trained to transcribe whole pages."""

    @property
    def dpi(self) -> int:
        """The resolution at which a PDF is drawn."""
        return self.page_reader.dpi if self.page_reader else PDF_DPI

    @property
    def tags(self) -> dict[str, str]:
        tags = {"image": self.pictures.placeholder, "video": self.video.tag}
        return tags | ({"audio": self.audio.tag} if self.audio else {})


def read_modalities(folder: Path) -> Modalities | None:
    """What a model takes besides text, or None for a text model."""
    family = read_vision_family(folder)
    if not family:
        return None
    video = family.video_format(processor_settings(folder, "video"))
    audio = family.audio(processor_settings(folder, "audio"))
    reader = find_page_reader(folder, family_name(Settings.read(folder / "config.json")))
    return Modalities(family, video, audio, reader)


def read_vision_family(folder: Path) -> VisionFamily | None:
    config = Settings.read(folder / "config.json")
    family = VISION_FAMILIES.get(family_name(config))
    return family(config, processor_settings(folder, "image")) if family else None
