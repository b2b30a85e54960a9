"""A package on disk: `ovgenai.json` and the files that it vouches for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias

import openvino as ov
from blake3 import blake3

from ovgenai.errors import ModelError, last_line
from ovgenai.package.files import file_digest
from ovgenai.settings import Settings

FORMAT_VERSION = 1
GRAPH_REVISION = 5
"""The revision of the saved graphs.

It is raised whenever an export would save other graphs, which renews cached packages. tests/promises/graphs.py insists.
"""
MANIFEST = "ovgenai.json"
UNFINISHED = "ovgenai.unfinished"
"""A file that is present in a package's folder from its first byte until its smoke run has passed."""

TEXT_DECODER = "model"
DECODER = "language_model"
EMBEDDINGS = "text_embeddings_model"
VISION = "vision_model"
AUDIO = "audio_model"
SOURCE_ENCODER = "encoder_model"
CROSS_DECODER = "decoder_model"
PREDICTOR = "predictor_model"
VOCODER = "vocoder_model"
SPEAKER_ENCODER = "speaker_model"
BACKBONE = "backbone_model"
HEADS = "heads_model"

GENERATION = "generation"
TRANSCRIPTION = "transcription"
TRANSLATION = "translation"
SPEECH = "speech"
EMBEDDING = "embedding"
RERANKING = "reranking"
RANKING = "ranking"
DECISION = "decisions"
TASKS = (GENERATION, TRANSCRIPTION, TRANSLATION, SPEECH, EMBEDDING, RERANKING, RANKING, DECISION)

InMemory: TypeAlias = Mapping[str, tuple[str, ov.Tensor]]
"""The XML text and the weights of graphs, by component."""

_REMEDY = "Copy the package again, or export it anew."


def graph_path(folder: Path, component: str) -> Path:
    return folder / f"openvino_{component}.xml"


def lora_component(mode: str) -> str:
    return f"{mode}_lora"


def write_manifest(folder: Path, description: Mapping[str, Any]) -> None:
    """Record what `folder` holds. Graphs and the vocabulary are sealed; settings and templates stay editable."""
    files = {
        path.name: {"size": path.stat().st_size, "blake3": file_digest(path)}
        if path.suffix in (".xml", ".bin", ".spm") or path.name in ("tokenizer.json", "vocab.json", "target_vocab.json")
        else {}
        for path in sorted(folder.iterdir())
        if path.name != UNFINISHED
    }
    manifest = {"format_version": FORMAT_VERSION, **description, "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


@dataclass(frozen=True)
class DecoderConfig:
    """What the runtime must know of a decoder and cannot see in its graph. It is the manifest's `decoder`."""

    context_length: int
    vocab_size: int
    windows: list[int | None] = field(default_factory=list)
    """Each layer's sliding window."""
    rope_switch: int | None = None
    """The length past which LongRoPE changes its frequencies."""
    skips_masked: bool = True
    """Whether a token that `attention_mask` hides is as good as gone, also to windows and positions."""
    can_truncate: bool = True
    """Whether the decoder can drop tokens. False with recurrent layers, whose states cannot give a token back."""


@dataclass(frozen=True)
class Package:
    folder: Path
    manifest: Settings
    in_memory: InMemory = field(default_factory=dict)

    @classmethod
    def describe(cls, folder: Path) -> Self:
        """Read the manifest alone."""
        manifest = Settings.read(folder / MANIFEST)
        version = manifest.count("format_version")
        if version > FORMAT_VERSION:
            raise manifest.error("format_version", f"is {version}, newer than {FORMAT_VERSION}: upgrade ovgenai")
        return cls(folder, manifest)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest and check every file against it."""
        if (folder / UNFINISHED).exists():
            raise ModelError(f"{folder} is left from an export that did not finish. Delete it and export again.")
        package = cls.describe(folder)
        for name in package.files:
            package._check(name)
        return package

    @property
    def task(self) -> str:
        return self.manifest.choice("task", *TASKS)

    @property
    def graph_revision(self) -> int:
        return self.manifest.count("graph_revision", 1)

    @property
    def files(self) -> list[str]:
        return list(self.manifest.get("files", dict))

    @property
    def components(self) -> list[str]:
        return list(self.manifest.get("components", dict))

    @property
    def decoder(self) -> DecoderConfig:
        try:
            return DecoderConfig(**self.manifest.get("decoder", dict))
        except TypeError:
            raise self.manifest.error("decoder", "is damaged") from None

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for packages whose graphs and vocabulary are equal."""
        return blake3(json.dumps(self.manifest.get("files", dict), sort_keys=True).encode()).hexdigest()

    def whole_fingerprint(self) -> str:
        """A hash like `fingerprint` that also covers the files that users may edit."""
        files = self.manifest.section("files")
        digests = {
            name: files.section(name).values.get("blake3") or file_digest(self.folder / name) for name in self.files
        }
        return blake3(json.dumps(digests, sort_keys=True).encode()).hexdigest()

    def size_of(self, component: str) -> int:
        """The bytes of its weights."""
        if component in self.in_memory:
            return int(self.in_memory[component][1].byte_size)
        return graph_path(self.folder, component).with_suffix(".bin").stat().st_size

    def weights_of(self, component: str) -> str:
        return self.manifest.section("components").section(component).get("weights", str)

    @property
    def decoder_stages(self) -> list[str]:
        """The components of a decoder without cross-attention: one, unless it was split."""
        return [name for name in self.components if name.partition(".")[0] in (DECODER, TEXT_DECODER)]

    def read_graph(self, core: ov.Core, component: str) -> ov.Model:
        path = graph_path(self.folder, component)
        try:
            if component in self.in_memory:
                xml, weights = self.in_memory[component]
                return core.read_model(xml.encode(), weights)
            return core.read_model(path)
        except RuntimeError as error:
            raise ModelError(f"Cannot read {path} or its .bin: {last_line(error)} {_REMEDY}") from error

    def check_not_replaced(self) -> None:
        """Raises if the package was replaced.

        Call it after reading the files, which may else have come from two exports.
        """
        on_disk = Settings.read(self.folder / MANIFEST, optional=True).values.get("files")
        if on_disk not in (None, self.manifest.values.get("files")):
            raise ModelError(f"{self.folder} was exported again while it was being loaded. Load it again.")

    def _check(self, name: str) -> None:
        path = self.folder / name
        record = self.manifest.section("files").section(name)
        if path.name != name:
            raise self.manifest.error("files", f"lists {name!r}, which is outside the package")
        try:
            size = path.stat().st_size
            if not record.values:
                return
            if size != record.get("size", int):
                raise ModelError(f"{path} is damaged: it has {size} bytes, not {record.values['size']}. {_REMEDY}")
            if file_digest(path) != record.get("blake3", str):
                raise ModelError(f"{path} is damaged: its hash is not the one in {MANIFEST}. {_REMEDY}")
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}. {_REMEDY}") from error
