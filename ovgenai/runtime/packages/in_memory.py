"""A package whose graphs the caller holds in memory, such as after decrypting them."""

import os
from dataclasses import replace
from pathlib import Path

from ovgenai.package.manifest import MANIFEST, InMemory, Package
from ovgenai.runtime.packages.optimum_folder import OptimumFolder


def package_in_memory(folder: str | os.PathLike[str], graphs: InMemory) -> Package:
    """`folder` has the settings. Graphs are named as their files are, with or without the final `_model`."""
    folder = Path(folder)
    named = {name if "model" in name else f"{name}_model": graph for name, graph in graphs.items()}
    if (folder / MANIFEST).exists():
        return replace(Package.describe(folder), in_memory=named)
    return OptimumFolder.wrap(folder, named)
