"""A checkpoint's JSON files, read so that a bad value is reported with its file and key."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from ovgenai.errors import ModelError

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    values: Mapping[str, Any]
    origin: str
    prefix: str = ""

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> Self:
        if optional and not path.exists():
            return cls({}, str(path))
        try:
            values = json.loads(path.read_bytes())
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}. Copy or download the model again.") from error
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{path} is not valid JSON ({error}). Mend it, or copy the model again.") from error
        if not isinstance(values, dict):
            raise ModelError(f"{path} must hold a JSON object. Mend it, or copy the model again.")
        return cls(values, str(path))

    def __contains__(self, key: str) -> bool:
        """A null counts as left out."""
        return self.values.get(key) is not None

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of `key`, which is required unless it has a default."""
        value = self.values[key] if key in self else default
        if value is None:
            raise self.error(key, "is missing")
        if kind in (int, float) and type(value) in (int, float) and abs(value) < 1e30 and kind(value) == value:  # type: ignore[arg-type, call-arg]
            value = kind(value)  # type: ignore[call-arg]
        if not isinstance(value, kind):
            raise self.error(key, f"is {value!r}, which is not of type {kind.__name__}")
        return value

    def count(self, key: str, default: int | None = None) -> int:
        value = self.get(key, int, default)
        if value < 1:
            raise self.error(key, f"is {value}, but must be positive")
        return value

    def choice(self, key: str, *implemented: T) -> T:
        """The value of `key`, which must be one that we implement. The first is the default."""
        value = self.values[key] if key in self else implemented[0]
        if value not in implemented:
            raise self.error(key, f"is {value!r}; ovgenai implements only {', '.join(map(repr, implemented))}")
        return value

    def section(self, key: str) -> Self:
        return type(self)(self.get(key, dict, {}), self.origin, f"{self.prefix}{key}.")

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """The settings with defaults filled in.

        Released configs leave out the values that equal their class's defaults in transformers.
        """
        return type(self)({**defaults, **self.values}, self.origin, self.prefix)

    def error(self, key: str, problem: str) -> ModelError:
        return ModelError(f"{self.origin}: {self.prefix}{key} {problem}.")
