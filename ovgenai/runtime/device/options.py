"""Load options: device, precision, cache sizes and OpenVINO properties, with overrides for single components."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeAlias

from ovgenai.errors import InputError, check_choice, check_count, unknown_option
from ovgenai.runtime.request.adapters import AdapterConfig
from ovgenai.settings import Settings

PRECISIONS = ("auto", "f32")
_KEYS = ("device", "precision", "threads", "properties")

OverlaySource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Override:
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    properties: Mapping[str, Any] = field(default_factory=dict)


def read_overlay(source: OverlaySource, components: Collection[str]) -> dict[str, Override]:
    """Reads an overlay.

    `source` maps some of `components` to a device, or to an object with the fields of `Override`.
    """
    if source is None:
        return {}
    if isinstance(source, Mapping):
        overlay = Settings(source, "overlay")
    elif isinstance(source, str | os.PathLike) and os.path.isfile(path := Path(source).expanduser()):
        overlay = Settings.read(path)
    else:
        raise InputError(f"overlay is {str(source)!r}; give a dict or the path of a JSON file that exists.")
    for name in overlay.values.keys() - components:
        raise overlay.error(name, f"is not a component of this model, which has {', '.join(components)}")
    return {name: _override(overlay, name) for name in overlay.values}


def _override(overlay: Settings, component: str) -> Override:
    device = overlay.values[component]
    if isinstance(device, str):
        return Override(device)
    entry = overlay.section(component)
    for key in entry.values.keys() - _KEYS:
        raise InputError(f"{entry.origin}, {component}: {unknown_option(str(key), _KEYS)}")
    return Override(
        entry.get("device", str) if "device" in entry else None,
        entry.choice("precision", *PRECISIONS) if "precision" in entry else None,
        entry.count("threads") if "threads" in entry else None,
        entry.get("properties", dict, {}),
    )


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
    """The most tokens in a prefill step.

    It is large, since the CPU plugin's attention is slower for tokens that follow a filled KV cache.
    """
    prefix_cache: int = 4
    """Prefix caching: how many finished requests leave their KV cache for later ones."""
    prefix_cache_dir: str | os.PathLike[str] | None = None
    """A folder in which KV caches outlive the process."""
    prefix_cache_bytes: int = 4 << 30
    """The most that it holds."""
    encoder_cache: int = 256 << 20
    """Bytes of encoder outputs that are kept."""
    kv_cache: int = 4 << 30
    """Bytes to which the paged KV cache may grow, or to one whole context if that is more."""
    speculation: bool = True
    """False turns off all speculative decoding; `prompt_lookup` turns off that kind alone."""
    prompt_lookup: bool = True
    fused_decode: bool = True
    """Whether a quantised decoder on the CPU runs as one fused step, where the kernels cover it."""
    adapters: AdapterConfig | None = None
    overlay: OverlaySource = None
    """Devices and properties for single components."""
    threads: int | None = None
    cache_dir: str | os.PathLike[str] | None = None
    """The folder for compiled models. By default only GPUs and NPUs have one; "" is none."""
    extensions: Sequence[Any] = ()
    profile: bool = False
    extra_outputs: Sequence[str] = ()
    dump: str | os.PathLike[str] | None = None
    properties: dict[str, Any] = field(default_factory=dict)
    """OpenVINO's own, by their upper-case names."""

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("preprocess", self.preprocess, PREPROCESSING)
        check_choice("resize", self.resize, RESIZES)
        check_count("prefill_chunk", self.prefill_chunk)
        for name in ("prefix_cache", "encoder_cache"):
            value = getattr(self, name)
            if isinstance(value, bool):
                object.__setattr__(self, name, getattr(LoadOptions, name) * value)
            check_count(name, getattr(self, name), least=0)
        for name in ("kv_cache", "prefix_cache_bytes"):
            check_count(name, getattr(self, name))
        for name in ("speculation", "prompt_lookup", "fused_decode", "profile"):
            check_choice(name, getattr(self, name), (True, False))
        if self.threads is not None:
            check_count("threads", self.threads)
        for name in ("cache_dir", "prefix_cache_dir", "dump"):
            value = getattr(self, name)
            if not isinstance(value, str | os.PathLike | None):
                raise InputError(f"{name} is {value!r}; give the path of a folder.")
        for name in ("extensions", "extra_outputs"):
            value = getattr(self, name) or ()
            if not isinstance(value, list | tuple):
                value = [value]
            object.__setattr__(self, name, tuple(value))
        if not isinstance(self.device, str):
            raise InputError(f'device is {self.device!r}; give a name such as "CPU", or use overlay for several.')
        if (self.preprocess, self.resize) == ("host", "fast"):
            raise InputError('resize="fast" runs in the graph, so it cannot go with preprocess="host". Drop one.')

    @classmethod
    def from_keywords(cls, device: str, keywords: dict[str, Any]) -> Self:
        """Lower-case keywords are ours; upper-case ones are OpenVINO's. `config` is openvino.genai's dict of more."""
        keywords = dict(keywords)
        for group in ("config", "properties"):
            more = keywords.pop(group, {})
            if not isinstance(more, Mapping):
                raise InputError(f"{group} is {more!r}; give a dict of OpenVINO properties.")
            keywords = {str(name): value for name, value in more.items()} | keywords
        if "EXTENSIONS" in keywords:
            keywords["extensions"] = keywords.pop("EXTENSIONS")
        properties = {name: value for name, value in keywords.items() if name.isupper()}
        ours = {name: value for name, value in keywords.items() if name not in properties}
        known = [option.name for option in fields(cls) if option.name != "device"]
        for name in ours.keys() - known:
            raise unknown_option(name, known)
        return cls(device, **ours, properties=properties)
