"""When a result is done, and how one is written without loss. Every command that writes or resumes goes by this."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any

from blake3 import blake3

from ovgenai.errors import InputError
from ovgenai.package.files import file_digest, hidden_beside, replacing, write_error
from ovgenai.package.manifest import Package
from ovgenai.runtime.request.adapters import AdapterConfig, InstalledAdapters

_NOT_OF_RESULTS = (
    *("threads", "pages_at_once", "speculation", "prompt_lookup", "draft_model", "progress", "profile", "dump"),
    *("cache_dir", "encoder_cache", "kv_cache", "prefix_cache", "prefix_cache_dir", "prefix_cache_bytes"),
    *("extra_outputs", "extensions", "fused_decode"),
)
"""Options of speed and of diagnosis. A job may resume with other values of these."""
_MODEL_SETTINGS = ("*.jinja", "*config.json", "chat_template.json")


def job_settings(package: Package, options: Mapping[str, Any]) -> str:
    """All that decides a job's results beside their inputs, as text: the whole package and the options."""
    given = {"device": "CPU"} | {name: value for name, value in options.items() if name not in _NOT_OF_RESULTS}
    if given.get("precision") == "auto":
        del given["precision"]
    for pattern in _MODEL_SETTINGS:  # the manifest lacks a template that was added, and all of an optimum-cli folder's
        unlisted = (path for path in package.folder.glob(pattern) if path.name not in package.files)
        given |= {path.name: input_digest(path) for path in unlisted}
    return ascii((package.whole_fingerprint(), sorted((name, _content(name, given[name])) for name in given)))


def _content(name: str, value: Any) -> Any:
    """An option's value in a form that is the same in every process, and that changes when its file does."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, AdapterConfig):
        return InstalledAdapters(value).fingerprint(), [alpha for _, alpha in value.get_adapters_and_alphas()]
    if name == "overlay" and isinstance(value, str | os.PathLike):
        return input_digest(Path(value).expanduser()) or os.fspath(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def input_digest(path: Path) -> str:
    """A file's hash. It is empty for a pipe, which hashing would use up, and for a file that cannot be read: its reader
    will say why.
    """
    with suppress(OSError, ValueError):
        if path.is_file():
            return file_digest(path)
    return ""


def result_key(settings: str, *inputs: str) -> str:
    """A key that is equal for results that are interchangeable.

    `inputs` are the digests of files, and any text that was asked.
    """
    return blake3(" ".join((*inputs, settings)).encode()).hexdigest()[:32]


def receipt_path(result: Path) -> Path:
    return hidden_beside(result, "receipt")


@dataclass(frozen=True)
class _Receipt:
    """What was written under a result's name, and from what."""

    digest: str
    key: str
    source: str
    """The source file's path from the result's folder."""
    source_digest: str


class ResultFile:
    """A file for a result. One that the user named is replaced; any other only if it is ours and was not edited.

    A hidden receipt beside the file tells that, and whether the result is done.
    """

    def __init__(self, path: Path, *, is_named: bool = False) -> None:
        self.path = path
        self.key = ""
        """The `result_key` of what is to be written. Without one, the result never counts as done."""
        self._is_named = is_named
        self._source = ""
        self._source_digest = ""

    def claim(self, source: Path, digest: str) -> None:
        """Makes this file the result of `source`. That is refused if it holds the result of another file."""
        self._source_digest = digest
        self._source = os.fspath(source.resolve())
        with suppress(ValueError):  # no path leads to another drive
            self._source = os.path.relpath(self._source, self.path.parent.resolve())
        receipt = None if self._is_named else self._receipt()
        if receipt and receipt.source and receipt.source != self._source and receipt.source_digest != digest:
            other = (self.path.parent / receipt.source).resolve()
            raise InputError(
                f"{self.path} is the result of {other}, not of {source}. Choose another output, or move it away."
            )

    def is_done(self) -> bool:
        """Whether the result is done. Corrections by hand leave it so."""
        receipt = self._receipt()
        return bool(self.key and receipt and receipt.key == self.key)

    @contextmanager
    def writing(self, *, in_view: bool = False) -> Iterator[IO[bytes]]:
        """The file appears once it is whole."""
        with replacing(self.path, in_view=in_view, on_whole=self._make_way) as file:
            yield file
        if not self._is_named:
            key = self.key if self._source_digest else ""  # a pipe has no digest to vouch for
            receipt = _Receipt(input_digest(self.path), key, self._source, self._source_digest)
            with replacing(receipt_path(self.path), part_of=self.path) as file:
                file.write(json.dumps(asdict(receipt)).encode())

    def _receipt(self) -> _Receipt | None:
        with suppress(OSError, ValueError, TypeError):
            if self.path.is_file():
                return _Receipt(**json.loads(receipt_path(self.path).read_bytes()))
        return None

    def _make_way(self, new: Path) -> None:
        if not self._is_named and self.path.exists() and self.path.stat().st_size:
            receipt = self._receipt()
            if input_digest(self.path) not in (file_digest(new), receipt and receipt.digest):
                if receipt:
                    move_aside(self.path, "edited", "was changed after it was written")
                else:
                    move_aside(self.path, "kept", "was there already, and is not known to be ovgenai's")
        with suppress(FileNotFoundError):  # first, so that no kill leaves it beside another result
            receipt_path(self.path).unlink()


def move_aside(path: Path, label: str, reason: str) -> Path:
    """Renames a file to the first free `NAME.LABEL-N.ENDING`, and says so."""
    real = path.resolve() if path.is_symlink() else path
    names = (real.with_stem(f"{real.stem}.{label}-{number}") for number in count(1))
    try:
        kept = real.rename(next(name for name in names if not os.path.lexists(name)))
    except OSError as error:
        raise write_error(path, error) from error
    warnings.warn(f"{path} {reason}. That file is now {kept}.", stacklevel=1)
    return kept
