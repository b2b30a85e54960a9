"""LoRA adapters that are loaded with a model and switched for each request. Names are openvino.genai's."""

import enum
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import openvino as ov
from blake3 import blake3

from ovgenai.errors import InputError
from ovgenai.graphs.lora import ADAPTER_ALPHAS, add_branch, projections
from ovgenai.graphs.ops import parameter
from ovgenai.package.peft import ADAPTER_WEIGHTS, Loras, PeftAdapter

_LARGEST_ALPHA = float(np.finfo(np.float32).max)


class Adapter:
    """A PEFT folder, a safetensors file, or that file's bytes as an `ov.Tensor`. It is read at once."""

    def __init__(self, path: str | bytes | os.PathLike[str] | ov.Tensor) -> None:
        if isinstance(path, ov.Tensor):
            with TemporaryDirectory() as folder:
                file = Path(folder, ADAPTER_WEIGHTS)
                path.data.tofile(file)
                peft = PeftAdapter(file)
            peft.origin = "The adapter in memory"
        elif isinstance(path, str | bytes | os.PathLike):
            peft = PeftAdapter(Path(os.fsdecode(path)).expanduser())
        else:
            raise InputError(f"The adapter is a {type(path).__name__}; give a path or an ov.Tensor.")
        peft.check_switchable()
        self._peft: Loras = peft

    def __repr__(self) -> str:
        return f"Adapter({self._peft.origin!r})"


class AdapterConfig:
    """Adapters, each with its alpha, the final multiplier. An adapter without one has its own scaling."""

    class Mode(enum.Enum):
        """The modes that openvino.genai's scripts name.

        Each runs as MODE_DYNAMIC, which allows all that the others do.
        """

        MODE_AUTO = 0
        MODE_DYNAMIC = 1
        MODE_STATIC_RANK = 2
        MODE_STATIC = 3
        MODE_FUSE = 4

    def __init__(
        self,
        adapter: Adapter | Sequence[Adapter | tuple[Adapter, float]] | Mode | None = None,
        alpha: float | Mode | None = None,
        mode: Mode = Mode.MODE_AUTO,
        *,
        adapters: Sequence[Adapter | tuple[Adapter, float]] = (),
    ) -> None:
        if isinstance(adapter, AdapterConfig.Mode):
            mode = adapter
            adapter = None
        if isinstance(alpha, AdapterConfig.Mode):
            mode = alpha
            alpha = None
        if not isinstance(mode, self.Mode):
            raise InputError(f"mode is {mode!r}; use an AdapterConfig.Mode.")
        if isinstance(adapter, list | tuple):
            adapters = [*adapter, *adapters]
            adapter = None
        self.set_adapters_and_alphas(adapters)
        if adapter is not None:
            self.add(adapter, alpha)  # type: ignore[arg-type]
        elif alpha is not None:
            raise InputError("alpha goes with one adapter. For several, give a list of (adapter, alpha).")

    def __bool__(self) -> bool:
        return bool(self._alphas)

    def add(self, adapter: Adapter, alpha: float | None = None) -> Self:
        if not isinstance(adapter, Adapter):
            raise InputError(f"The adapter is a {type(adapter).__name__}; use ovgenai.Adapter(path).")
        if adapter in self._alphas:
            raise InputError(f"{adapter} is in this AdapterConfig already. Use set_alpha.")
        self._alphas[adapter] = None if alpha is None else _checked(alpha)
        return self

    def remove(self, adapter: Adapter) -> Self:
        del self._alphas[self._known(adapter)]
        return self

    def set_alpha(self, adapter: Adapter, alpha: float) -> Self:
        self._alphas[self._known(adapter)] = _checked(alpha)
        return self

    def get_alpha(self, adapter: Adapter) -> float:
        alpha = self._alphas[self._known(adapter)]
        return adapter._peft.scale if alpha is None else alpha

    def get_adapters(self) -> list[Adapter]:
        return list(self._alphas)

    def get_adapters_and_alphas(self) -> list[tuple[Adapter, float]]:
        return [(adapter, self.get_alpha(adapter)) for adapter in self._alphas]

    def set_adapters_and_alphas(self, adapters: Sequence[Adapter | tuple[Adapter, float]]) -> None:
        self._alphas: dict[Adapter, float | None] = {}
        for entry in adapters:
            if isinstance(entry, tuple | list) and len(entry) == 2:
                self.add(*entry)
            else:
                self.add(entry)

    def _known(self, adapter: Adapter) -> Adapter:
        if adapter not in self._alphas:
            raise InputError(f"{adapter} is not in this AdapterConfig. Add it first.")
        return adapter


def _checked(alpha: object) -> float:
    if not isinstance(alpha, Real) or not abs(float(alpha)) <= _LARGEST_ALPHA:
        raise InputError(f"alpha is {alpha!r}; use a finite number.")
    return float(alpha)


class InstalledAdapters:
    def __init__(self, loaded: AdapterConfig | None, own: Mapping[str, Loras] | None = None) -> None:
        """`own` are the package's, by mode. A request's mode switches those, whatever else it chooses."""
        if not isinstance(loaded, AdapterConfig | None):
            raise InputError(f"adapters is a {type(loaded).__name__}; use an ovgenai.AdapterConfig.")
        loaded = loaded or AdapterConfig()
        self._own = dict(own or {})
        self._adapters = [*(adapter._peft for adapter in loaded.get_adapters()), *self._own.values()]
        self._waiting = {adapter: dict(adapter.loras) for adapter in self._adapters}
        # An adapter's patterns can give its modules different scales. Each scale has a place in the input.
        self._places = list(
            dict.fromkeys((adapter, lora.scale) for adapter in self._adapters for lora in adapter.loras.values())
        )
        self._as_loaded = dict(loaded._alphas)

    def install(self, graph: ov.Model) -> None:
        """Add the adapters' branches to those of the graph's layers that they target."""
        if not self._adapters:
            return
        alphas = parameter(ADAPTER_ALPHAS, [len(self._places)], "f32")
        for module, parts in projections(graph).items():
            loras = []
            for adapter in self._adapters:
                if lora := adapter.loras.get(module):
                    adapter.check_fits(lora, max(part.stop for part in parts), parts[0].inputs)
                    self._waiting[adapter].pop(module, None)
                    loras.append((lora, self._places.index((adapter, lora.scale))))
            if loras:
                add_branch(graph, parts, loras, alphas)
        graph.add_parameters([alphas])
        graph.validate_nodes_and_infer_types()

    def check_installed(self) -> None:
        """Checks that the adapters found their layers, once every graph has been through `install`."""
        for adapter, loras in self._waiting.items():
            for lora in loras.values():
                raise adapter.unmatched(lora.tensor)

    def fingerprint(self) -> str:
        """A hash that is equal where the same graph inputs select the same weights."""
        hasher = blake3()
        for adapter in self._adapters:
            for module, lora in adapter.loras.items():
                hasher.update(ascii((module, lora.a.shape, self._places.index((adapter, lora.scale)))).encode())
                hasher.update(lora.a.tobytes()).update(lora.b.tobytes())
        return hasher.hexdigest()

    def select(self, chosen: AdapterConfig | None, mode: str | None = None) -> dict[str, np.ndarray]:
        """The graph inputs that switch on `chosen`, or with None the adapters as they were loaded."""
        given: dict[Loras, float | None] = {own: None for name, own in self._own.items() if name == mode}
        for adapter, alpha in (self._as_loaded if chosen is None else chosen._alphas).items():
            if adapter._peft not in self._adapters:
                raise InputError(
                    f"{adapter} was not loaded with this pipeline. "
                    "Give the same Adapter object to its constructor, in adapters=AdapterConfig([...])."
                )
            given[adapter._peft] = alpha
        alphas = [scale if (alpha := given.get(adapter, 0.0)) is None else alpha for adapter, scale in self._places]
        return {ADAPTER_ALPHAS: np.array(alphas, np.float32)} if alphas else {}
