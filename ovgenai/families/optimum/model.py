"""Which of optimum-intel's graphs make each component of a package."""

from collections.abc import Callable
from pathlib import Path

import openvino as ov

from ovgenai.families.optimum import decoder
from ovgenai.families.optimum.vision import TOWERS
from ovgenai.families.registry import read_vision_family
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.package.manifest import DECODER, EMBEDDINGS, GENERATION, TEXT_DECODER, VISION
from ovgenai.settings import Settings

_OTHER_TOWERS = ("vision_config", "audio_config", "text_config", "thinker_config", "visual", "img_processor")


def is_decoder_only(config: Settings) -> bool:
    return not config.get("is_encoder_decoder", bool, False) and not any(key in config for key in _OTHER_TOWERS)


class TracedModel:
    task = GENERATION

    def __init__(self, folder: Path) -> None:
        """`folder` has the settings of a text model, or of a family in `TOWERS`."""
        self._folder, config = folder, Settings.read(folder / "config.json")
        self.family, self._vision = config.get("model_type", str), read_vision_family(folder)
        self.decoder_config = decoder.read_decoder_config(folder, self._vision.text_config if self._vision else config)
        self.parts: dict[str, tuple[str, ...]] = {TEXT_DECODER: (TEXT_DECODER,)}
        """The names of optimum-intel's graphs, by component."""
        if self._vision:
            self.parts = {VISION: TOWERS[self.family].parts, EMBEDDINGS: (EMBEDDINGS,), DECODER: (DECODER,)}

    def graph(self, component: str, read: Callable[[str], ov.Model]) -> ov.Model:
        """`read` gives one of optimum-intel's graphs by name."""
        graphs = [read(part) for part in self.parts[component]]
        if self._vision and component == VISION:
            encoder = TOWERS[self.family].encoder(self._vision, graphs, str(self._folder))
            return fuse_preprocessing(encoder, self._vision.preprocessing)
        if component == EMBEDDINGS:
            decoder.adapt_embeddings(graphs[0])
        else:
            decoder.adapt_decoder(graphs[0], f"The {self.family} decoder of {self._folder}")
        return graphs[0]
