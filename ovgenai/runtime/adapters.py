"""LoRA adapters that are loaded with a model and switched for each request."""

import numpy as np
import openvino as ov


class Adapter: ...


class AdapterConfig: ...


class InstalledAdapters:
    def __init__(self, loaded: AdapterConfig | None) -> None: ...

    def install(self, graph: ov.Model) -> None:
        """Add the adapters' branches to those of the graph's layers that they target."""

    def check_installed(self) -> None:
        """Called once every graph has been through `install`."""

    def select(self, chosen: AdapterConfig | None) -> dict[str, np.ndarray]:
        """The graph inputs that switch on `chosen`, or with None the adapters as they were loaded."""
        return {}
