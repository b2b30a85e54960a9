"""A file of option vectors that were computed ahead, for one model. Little-endian:

"OVGOPT1\\0", the model's fingerprint (32 bytes), u32 count, u32 width,
for each option: u32 length, its text in UTF-8, `width` f32,
and last the BLAKE3 hash of all that.
"""

import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from blake3 import blake3

from ovgenai.errors import InputError
from ovgenai.package.files import replacing

_MAGIC = b"OVGOPT1\0"
_HEADER = struct.Struct("<8s32sII")
_LENGTH = struct.Struct("<I")
_HASH = 32
MAX_BYTES = 4 << 30


def write_sidecar(path: Path, fingerprint: str, width: int, vectors: Mapping[str, np.ndarray]) -> None:
    parts = [_HEADER.pack(_MAGIC, bytes.fromhex(fingerprint), len(vectors), width)]
    for text, vector in vectors.items():
        encoded = text.encode()
        parts += [_LENGTH.pack(len(encoded)), encoded, vector.astype("<f4").tobytes()]
    with replacing(path) as file:
        content = b"".join(parts)
        file.writelines([content, blake3(content).digest()])


def read_sidecar(path: Path, fingerprint: str, width: int) -> dict[str, np.ndarray]:
    """Reads a sidecar's vectors. Only a file that is intact to its last byte gives anything."""

    def refused(problem: str) -> InputError:
        return InputError(f"{path} {problem}. Make it again with save_options (--save-options).")

    try:
        with path.open("rb") as file:
            data = file.read(len(_MAGIC))
            if not _MAGIC.startswith(data) or path.stat().st_size > MAX_BYTES:
                raise refused(f"is not a file of option vectors of at most {MAX_BYTES >> 30} GiB")
            data += file.read()
    except OSError as error:
        raise refused(f"cannot be read: {error.strerror}") from error
    vectors = {}
    place = _HEADER.size
    try:
        _, made_by, count, their_width = _HEADER.unpack_from(data)
        if (made_by.hex(), their_width) != (fingerprint, width):
            raise refused("was made with another model, or another export of this one")
        for _ in range(count):
            start = place + _LENGTH.size
            end = start + _LENGTH.unpack_from(data, place)[0]
            vectors[data[start:end].decode(errors="replace")] = vector = np.frombuffer(data, "<f4", width, end)
            if not np.isfinite(vector).all():
                raise refused("has values that are not finite")
            place = end + vector.nbytes
    except InputError:
        raise
    except (struct.error, ValueError):
        raise refused("is cut short") from None
    extra = len(data) - place - _HASH
    if extra != 0:
        raise refused(f"has {extra} bytes after its end" if extra > 0 else "is cut short")
    if blake3(data[:place]).digest() != data[place:]:
        raise refused("is damaged: its hash is wrong")
    return vectors
