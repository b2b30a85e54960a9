"""A folder that optimum-cli wrote, seen as a package. Nothing is written to it."""

from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Self

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.optimum import TOWERS, TracedEncoder, TracedModel, TracedWhisper, is_decoder_only
from ovgenai.families.registry import ENCODERS, NATIVE
from ovgenai.package.manifest import DECODER, FORMAT_VERSION, InMemory, Package, graph_path
from ovgenai.package.survey import GraphInfo, main_format, model_file_digest
from ovgenai.settings import Settings


class OptimumFolder(Package):
    @classmethod
    def wrap(cls, folder: Path, in_memory: InMemory | None = None) -> Self:
        """Check the files, and make the manifest that an export would have written."""
        in_memory = in_memory or {}
        model = _traced(folder, in_memory)
        vocabulary = folder / "tokenizer.json"
        if not vocabulary.exists():
            raise ModelError(
                f"{vocabulary} is missing, and ovgenai does not use openvino_tokenizer.xml in its place. "
                "Copy it from the original checkpoint."
            )
        digests = {vocabulary.name: model_file_digest(vocabulary)}
        components = {}
        for component, parts in model.parts.items():
            surveys = [GraphInfo.of(folder, part, in_memory) for part in parts]
            digests |= {name: digest for survey in surveys for name, digest in survey.digests.items()}
            components[component] = {
                "weights": main_format(sum((survey.formats for survey in surveys), Counter())),
                "size": sum(survey.size for survey in surveys),
            }
        manifest = {
            "format_version": FORMAT_VERSION,
            "family": model.family,
            "task": model.task,
            "frontend": "optimum",
            "source": {"model": str(folder)},
            "decoder": asdict(model.decoder_config),
            "components": components,
            "files": {name: {"blake3": digest} for name, digest in digests.items()},
        }
        return cls(folder, Settings(manifest, str(folder)), in_memory)

    def size_of(self, component: str) -> int:
        return self.manifest.section("components").section(component).get("size", int)

    def read_graph(self, core: ov.Core, component: str) -> ov.Model:
        return _traced(self.folder, self.in_memory).graph(component, partial(super().read_graph, core))


def _traced(folder: Path, in_memory: InMemory) -> TracedModel | TracedWhisper | TracedEncoder:
    config = Settings.read(folder / "config.json")
    family = config.get("model_type", str)
    if family == TracedWhisper.family:
        return TracedWhisper(folder)
    if family in ENCODERS:
        return TracedEncoder(folder, family)
    has_towers = DECODER in in_memory or graph_path(folder, DECODER).exists() or not is_decoder_only(config)
    if has_towers and family not in TOWERS:
        raise ModelError(
            f"{folder} is optimum-intel's export of a {family!r} model. Such folders open only for text models, "
            f"BERT-style models, Whisper, {', '.join(TOWERS)}. Run `ovgenai export` on the original checkpoint "
            f"instead; it takes {NATIVE}."
        )
    return TracedModel(folder)
