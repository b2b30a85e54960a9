"""Opens audio and video files through PyAV, and reports the parts that could not be decoded."""

import io
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, Any, TypeAlias

import av

from ovgenai.errors import InputError

AGAIN = "Save or copy it again."
_MOST_PLACES = 5
_APART = 1.0
"""Seconds between faults that count as two places."""


def warn_of(fault: str, times: Iterable[float], outcome: str) -> None:
    """Gives one warning that names the places, if there are any."""
    if places := [time for before, time in pairwise([-math.inf, *sorted(times)]) if time - before > _APART]:
        named = ", ".join(f"{max(time, 0):.1f} s" for time in places[:_MOST_PLACES])
        count = len(places) - _MOST_PLACES
        more = f" and {count} more places" if count > 0 else ""
        warnings.warn(f"{fault} at {named}{more}. {outcome}", stacklevel=1)


def check_readable(name: str, read: float, lost: float) -> None:
    """Refuses a file of which too much was lost. `read` and `lost` are in any one unit."""
    if lost > read:
        raise InputError(f"{name} is damaged: most of it cannot be decoded. {AGAIN}")


FileSource: TypeAlias = str | os.PathLike[str] | bytes

_SLACK = 0.25
"""Seconds by which the packets may fall short of the length that the header states."""
_CONTAINERS = (
    "mov,matroska,gif,apng,avi,mpegts,mpeg,flv,ogg,asf,mxf,nut,rm,wav,w64,mp3,flac,aac,loas,ac3,eac3,dts,aiff,au,caf,"
    "amr,ape,wv,tta,tak,mpc,mpc8,voc,nistsphere,ircam,sox,dsf,iff,oma,truehd"
)
"""Formats that hold their own data. Playlists and scripts, which make FFmpeg open other files, are not among them."""
_MOST_RETRIES = 10_000
"""Reads that may fail in a row before the rest of a file is given up."""


def open_file(source: FileSource, name: str) -> IO[bytes]:
    try:
        return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {name}: {getattr(error, 'strerror', error)}. Give a local file's path."
        ) from error


@contextmanager
def opened(source: FileSource, name: str, kind: str, examples: str, **options: str) -> Iterator[Any]:
    """Opens a container.

    FFmpeg gets a file object and no protocols, so it can take neither the name nor the content for an address.
    """
    options |= {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    with open_file(source, name) as file:
        try:
            container = av.open(file, "r", container_options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{name} is empty, cut short or not {kind}. Give a whole {examples}.") from error
        with container:
            try:
                yield container
            except av.FFmpegError as error:
                raise InputError(f"{name} is damaged or cut short ({error.strerror}). {AGAIN}") from error


def packets(container: Any, *streams: Any) -> Iterator[Any]:
    """`demux` that reads on after damage. The last packet of each stream is empty, and drains its decoder."""
    failures = 0
    while True:
        try:
            for packet in container.demux(*streams):
                failures = 0
                yield packet
            return
        except av.FFmpegError:
            failures = failures + 1
            if failures > _MOST_RETRIES:
                raise


def decode(packet: Any) -> list[Any] | None:
    """A packet's frames, or None if it is damaged."""
    try:
        return packet.decode()
    except av.FFmpegError:
        return None


def check_whole(name: str, reached: float, stated: float, *, is_cut: bool = False) -> None:
    if is_cut or reached < stated - _SLACK:
        raise InputError(f"{name} is cut short: it ends at {reached:.1f} s of {max(stated, reached):.1f} s. {AGAIN}")
