"""Components whose activations overflow f16 on a GPU. Once one has, it computes in f32, in later processes too."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ovgenai.errors import InferenceError
from ovgenai.package.cache import compiled_folder
from ovgenai.package.manifest import Package

T = TypeVar("T")


class Overflowed(InferenceError):
    """A component has gone over to f32, and has lost its state. The same work can be done again."""


def again_after_overflow(work: Callable[[], T]) -> T:
    """Does the work, and again for each component that it sends over to f32."""
    while True:
        with suppress(Overflowed):
            return work()


@dataclass(frozen=True)
class Overflows:
    """One package's record, which is an empty file for each such component, beside its compiled models."""

    stem: Path

    @classmethod
    def of(cls, package: Package) -> "Overflows":
        return cls(compiled_folder(package.folder) / package.fingerprint)

    def __contains__(self, role: str) -> bool:
        return self._file(role).exists()

    def add(self, role: str) -> None:
        with suppress(OSError):  # with a read-only cache, each process finds out for itself
            self.stem.parent.mkdir(parents=True, exist_ok=True)
            self._file(role).touch()

    def _file(self, role: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{role}.needs-f32")
