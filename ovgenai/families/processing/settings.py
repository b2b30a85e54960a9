"""Reads the settings of a checkpoint's processors."""

from pathlib import Path

from ovgenai.media.images import Size
from ovgenai.settings import Settings


def processor_settings(folder: Path, kind: str) -> Settings:
    """A processor's settings.

    transformers 5 saves each kind inside the processor's file. Older checkpoints have one file for all.
    """
    joined = Settings.read(folder / "processor_config.json", optional=True)
    own = folder / f"{kind}_preprocessor_config.json"
    if f"{kind}_processor" in joined:
        return joined.section(f"{kind}_processor")
    if kind == "video":
        return Settings.read(own) if own.exists() else processor_settings(folder, "image")
    return Settings.read(folder / "preprocessor_config.json", optional=kind == "audio")


def read_size(processor: Settings, key: str) -> Size | int:
    """A number is the shortest edge."""
    if isinstance(processor.values[key], int):
        return processor.count(key)
    size = processor.section(key)
    return size.count("shortest_edge") if "shortest_edge" in size else Size(size.count("height"), size.count("width"))
