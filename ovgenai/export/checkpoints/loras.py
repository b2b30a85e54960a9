"""LoRAs at export: an adapter merged in as tensors are read, and those that a checkpoint has for its modes."""

import copy
import re
import warnings
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.graphs.matrices import Integers
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import Weights
from ovgenai.package.peft import HEAD, Lora, Loras, PeftAdapter, plain_name
from ovgenai.settings import Settings

_HEAD = f"{HEAD}.weight"
_TABLES = ("embed_tokens.weight", "wte.weight", "decoder.embed_tokens.weight", "word_embeddings.weight")
_CONV1D_MODELS = ("gpt2", "openai-gpt")
"""Models whose layers hold `[inputs, outputs]`.

Like PEFT we go by the layer: one `fan_in_fan_out` cannot tell a mixture.
"""


class MergedCheckpoint:
    def __init__(self, base: Checkpoint, adapter: PeftAdapter, config: Settings) -> None:
        self.origin = base.origin
        self._base = base
        self._adapter = adapter
        self.config: dict[str, Any] = copy.deepcopy(dict(config.values))
        """The base's config.json, with what the adapter changes: the vocabulary's size, and the tie of the head."""
        self._is_conv1d = config.get("model_type", str) in _CONV1D_MODELS
        self._sources = {name: name for name in base}
        self._names: dict[str, list[str]] = {}
        for name in base:
            self._names.setdefault(plain_name(name), []).append(name)
        self._table = next((self._names[name][0] for name in _TABLES if name in self._names), "")
        self._head = self._names.get(_HEAD, [_HEAD])[0]
        loras = {f"{module}.weight": lora for module, lora in adapter.loras.items()}
        saved_base = self._untie(config, {*loras, *adapter.saved})
        self._saved = {self._find(key, name): name for key, name in (saved_base | adapter.saved).items()}
        self._loras = {self._find(key, lora.tensor): lora for key, lora in loras.items()}
        self._check_shapes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __contains__(self, name: str) -> bool:
        return name in self._sources

    def shape(self, name: str) -> tuple[int, ...]:
        if name in self._saved:
            return self._adapter.file.shape(self._saved[name])
        return self._base.shape(self._sources[name])

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        lora = self._loras.get(name)
        if lora is None:
            return self._unmerged(name, rows)
        if self._is_transposed(name, lora):
            if lora.magnitude is not None:  # an output's length spans every row
                return _merged(self._unmerged(name, slice(None)).T, lora, slice(None)).T[rows]
            return self._unmerged(name, rows) + (lora.scale * lora.a.T[rows]) @ lora.b.T
        values = self._unmerged(name, rows)
        return _merged(values.reshape(len(values), -1), lora, rows).reshape(values.shape)

    def integers(self, name: str, rows: slice) -> Integers | None:
        """A matrix's integers, unless the adapter changes it: then it has to be rounded again."""
        return None if name in self._loras or name in self._saved else self._base.integers(self._sources[name], rows)

    def _unmerged(self, name: str, rows: slice) -> np.ndarray:
        if name not in self._saved:
            return self._base.read(self._sources[name], rows)
        self._base.skip(self._sources[name])
        return self._adapter.file.read(self._saved[name], rows)

    def _is_transposed(self, name: str, lora: Lora) -> bool:
        return lora.is_embedding or (self._is_conv1d and name != self._head)

    def _untie(self, config: Settings, changed: set[str]) -> dict[str, str]:
        """PEFT adapts a tied head and its embedding apart, so the head becomes a tensor of its own.

        Returns the base's tensors that the adapter saved: what it saved of one of a tied pair holds for both.
        """
        saved = self._adapter.saved_base
        pair = {_HEAD, plain_name(self._table)}
        key = "tie_word_embeddings"
        tied = config.section("text_config").get(key, bool, config.get(key, bool, False))
        if self._table and pair & {*changed, *saved}:
            self._set("tie_word_embeddings", False)
            if tied or self._head not in self._base:
                settings = self._adapter.config
                if settings and settings.get("ensure_weight_tying", bool, False) and len(pair & changed) == 1:
                    raise settings.error("ensure_weight_tying", "is set, but only one of the tied layers was saved")
                self._names[_HEAD] = [self._head]
                self._sources[self._head] = self._table
                for key in sorted(pair & saved.keys()):
                    saved = dict.fromkeys(pair, saved[key]) | saved
        return saved

    def _set(self, key: str, value: Any) -> None:
        text = self.config.get("text_config") or self.config
        text[key] = value
        if key in self.config:
            self.config[key] = value

    def _find(self, key: str, tensor: str) -> str:
        if key not in self._names:
            raise self._adapter.unmatched(tensor)
        first, *others = self._names[key]
        if others:
            raise self._adapter.error(tensor, f"could be for {first} or for {others[0]}. Merge it with PEFT")
        return first

    def _check_shapes(self) -> None:
        for name, tensor in self._saved.items():
            found = self.shape(name)
            expected = self._base.shape(self._sources[name])
            may_grow = name in (self._table, self._head)
            if found[may_grow:] != expected[may_grow:]:
                raise self._adapter.error(tensor, f"has the shape {list(found)}, but the model's has {list(expected)}")
            if found != expected:
                if not all(other in self and self.shape(other) == found for other in (self._table, self._head)):
                    problem = f"has {found[0]} tokens, but the embedding or head beside it has not. Save both"
                    raise self._adapter.error(tensor, problem)
                self._set("vocab_size", found[0])
        for name, lora in self._loras.items():
            sides = self.shape(name)[0], prod(self.shape(name)[1:])
            self._adapter.check_fits(lora, *(sides[::-1] if self._is_transposed(name, lora) else sides))


def _merged(weight: np.ndarray, lora: Lora, rows: slice) -> np.ndarray:
    """A module's weight with a LoRA merged in. `weight` is the outputs `rows` of a module."""
    weight = weight + (lora.scale * lora.b[rows]) @ lora.a
    if lora.magnitude is None:
        return weight
    return weight * (lora.magnitude[rows] / np.linalg.norm(weight, axis=1))[:, None]


def read_lora(mode: str, checkpoint: Checkpoint, config: Settings) -> Loras | None:
    if f"{mode}_lora" in config:
        return _among_tensors(mode, checkpoint, config.section(f"{mode}_lora"))
    folder = checkpoint.folder / f"{mode}-lora"
    if folder.exists():
        adapter = PeftAdapter(folder)
        adapter.check_switchable()
        return adapter
    remedy = "Unless it was merged into the weights, copy that folder from the original model."
    warnings.warn(f"{checkpoint.origin} has no {folder.name}, so {mode} runs without its LoRA. {remedy}", stacklevel=2)
    return None


def _among_tensors(mode: str, checkpoint: Checkpoint, config: Settings) -> Loras:
    rank = config.count("r")
    loras = Loras(checkpoint.origin)
    try:
        targets = re.compile(config.get("layer", str, ".*"))
    except re.error as error:
        raise config.error("layer", f"is not a regular expression ({error})") from error
    for module in checkpoint.wrapped_modules:
        if targets.fullmatch(plain_name(module)):
            weights = Weights(checkpoint, WeightFormat("f32"), module)
            outputs, inputs = checkpoint.shape(f"{module}.weight")
            name = f"lora_A.{mode}.weight"
            a = weights.array(name, rank, inputs)
            b = weights.array(f"lora_B.{mode}.weight", outputs, rank)
            scale = config.get("lora_alpha", float) / rank
            loras.loras[plain_name(module)] = Lora(f"{module}.{name}", a, b, scale)
    if not loras.loras:
        raise config.error("layer", "matches no module that has a base_layer. If the LoRA is merged, remove its entry")
    return loras
