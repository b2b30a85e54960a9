"""A folder that optimum-cli wrote, seen as a package."""

from pathlib import Path
from typing import Self

from ovgenai.package.manifest import InMemory, Package


class OptimumFolder(Package):
    @classmethod
    def wrap(cls, folder: Path, in_memory: InMemory | None = None) -> Self:
        raise NotImplementedError
