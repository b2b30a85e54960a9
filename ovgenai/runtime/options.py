"""The choices that are made when a package is loaded."""

import os
from dataclasses import dataclass, field, fields
from typing import Any, Self

from ovgenai.errors import InputError, check_choice, check_count, unknown_option
from ovgenai.runtime.adapters import AdapterConfig

PRECISIONS = ("auto", "f32")
PREPROCESSING = ("fused", "host")
RESIZES = ("reference", "fast")


def _default_preprocessing() -> str:
    return "host" if os.environ.get("VISION_PREPROCESS") == "CPP" else "fused"


@dataclass(frozen=True)
class LoadOptions:
    device: str = "CPU"
    precision: str = "auto"
    preprocess: str = field(default_factory=_default_preprocessing)
    resize: str = "reference"
    prefill_chunk: int = 2048
    """Large, since the CPU plugin's attention is slower for tokens that follow a filled cache."""
    prefix_cache: int = 4
    """How many finished requests leave their key-value cache for later ones."""
    encoder_cache: int = 256 << 20
    """Bytes of encoder outputs that are kept."""
    adapters: AdapterConfig | None = None
    properties: dict[str, Any] = field(default_factory=dict)
    """OpenVINO's own, by their upper-case names."""

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("preprocess", self.preprocess, PREPROCESSING)
        check_choice("resize", self.resize, RESIZES)
        check_count("prefill_chunk", self.prefill_chunk)
        for name in ("prefix_cache", "encoder_cache"):
            if isinstance(value := getattr(self, name), bool):
                object.__setattr__(self, name, getattr(LoadOptions, name) * value)
            check_count(name, getattr(self, name), least=0)
        if (self.preprocess, self.resize) == ("host", "fast"):
            raise InputError('resize="fast" runs in the graph, so it cannot go with preprocess="host". Drop one.')

    @classmethod
    def from_keywords(cls, device: str, keywords: dict[str, Any]) -> Self:
        """Lower-case keywords are ours; upper-case ones are OpenVINO's."""
        properties = {name: value for name, value in keywords.items() if name.isupper()}
        ours = {name: value for name, value in keywords.items() if name not in properties}
        known = [option.name for option in fields(cls) if option.name != "device"]
        for name in ours.keys() - known:
            raise unknown_option(name, known)
        return cls(device, **ours | {"properties": ours.get("properties", {}) | properties})
