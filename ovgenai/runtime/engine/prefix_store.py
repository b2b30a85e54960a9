"""A prefix cache on disk, which outlives the process.

A file holds the KV cache of one chunk of tokens. Its name is a hash of all that shaped it, the tokens before it too,
so conversations share their common start, and a turn writes only what it added.
"""

import os
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
from blake3 import blake3

from ovgenai.errors import DiskError, InputError
from ovgenai.package.files import replacing
from ovgenai.runtime.engine.backend import CHUNK_TOKENS

_ENDING, _DIGEST_BYTES = ".kv", 32


class PrefixStore:
    """Processes and models may share a folder. Past `max_bytes`, what was used longest ago goes."""

    def __init__(self, folder: Path, max_bytes: int, identity: str) -> None:
        """`identity` is equal only for models that compute the same KV cache, in the same layout."""
        self._folder = folder
        self._max_bytes = max_bytes
        self._identity = identity
        self._is_retired = False

    def retire(self) -> None:
        """Nothing more is read or written, since the decoder has changed its precision."""
        self._is_retired = True

    def find(self, context: Hashable, keys: np.ndarray) -> list[Path]:
        """The files of the longest stored prefix."""
        return list(takewhile(os.path.exists, self._paths(context, keys)))

    def read(self, paths: Sequence[Path]) -> Iterator[np.ndarray]:
        """Their bytes, up to the first that has gone or is damaged."""
        with suppress(OSError):
            for path in paths:
                data = np.fromfile(path, np.uint8)
                if data[:_DIGEST_BYTES].tobytes() != _digest(path, chunk := data[_DIGEST_BYTES:]):
                    return path.unlink()
                yield chunk

    def put(self, context: Hashable, keys: np.ndarray, dump: Callable[[Sequence[int]], Iterator[np.ndarray]]) -> None:
        """`dump` gives the bytes of the chunks with these numbers. A failure to write costs the answer nothing."""
        paths = list(self._paths(context, keys))
        missing = [number for number, path in enumerate(paths) if not os.path.exists(path)]
        try:
            for number, chunk in zip(missing, dump(missing), strict=False):
                if (number + 1) * (_DIGEST_BYTES + chunk.size) > self._max_bytes:
                    break
                with replacing(paths[number]) as file:
                    os.chmod(file.name, 0o600)  # a KV cache gives its text away
                    file.write(_digest(paths[number], chunk))
                    file.write(chunk.data)
        except (DiskError, InputError, OSError) as error:
            warnings.warn(f"The prefix was not saved. {error}", stacklevel=1)
        _touch(paths)
        if missing:
            self._evict()

    def _paths(self, context: Hashable, keys: np.ndarray) -> Iterator[Path]:
        hasher = blake3(ascii((self._identity, context)).encode())
        for stop in () if self._is_retired else range(CHUNK_TOKENS, len(keys) + 1, CHUNK_TOKENS):
            hasher.update(keys[stop - CHUNK_TOKENS : stop].astype(np.int64).tobytes())
            yield self._folder / f"{hasher.hexdigest()}{_ENDING}"

    def _evict(self) -> None:
        """Files of other names are not ours, and neither count nor go."""
        name, files = "[0-9a-f]" * 64, []
        for path in (*self._folder.glob(name + _ENDING), *self._folder.glob(f".{name}.*.partial")):
            with suppress(OSError):
                files.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        room = self._max_bytes
        for _, size, path in sorted(files, reverse=True):
            if (room := room - size) < 0:
                with suppress(OSError):
                    path.unlink()


def _digest(path: Path, chunk: np.ndarray) -> bytes:
    return blake3(path.name.encode()).update(chunk.data).digest()


def _touch(paths: Sequence[Path]) -> None:
    """An earlier chunk counts as used later, since those after it are of no use without it."""
    now = time.time_ns()
    for number, path in enumerate(paths):
        with suppress(OSError):
            os.utime(path, ns=(now - 100 * number,) * 2)
