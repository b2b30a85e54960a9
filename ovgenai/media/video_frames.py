"""A video stream's frames as a player shows them: upright, with square pixels, and past those that are damaged."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from ovgenai.media.container import decode
from ovgenai.media.damage import warn_of
from ovgenai.media.images import Size, checked_size, shown_size


@dataclass(frozen=True)
class View:
    size: Size
    """Before it is turned."""
    quarters: int

    @classmethod
    def of(cls, frame: Any, stream: Any, name: str) -> Self:
        stored = checked_size(name, frame.height, frame.width)
        return cls(shown_size(name, stored, float(stream.sample_aspect_ratio or 1)), round(frame.rotation / 90))

    @property
    def upright_size(self) -> Size:
        return Size(*self.size[::-1]) if self.quarters % 2 else self.size

    def pixels(self, frame: Any) -> np.ndarray:
        pixels = frame.to_ndarray(format="rgb24", width=self.size.width, height=self.size.height)
        return np.ascontiguousarray(np.rot90(pixels, self.quarters))


def loader(frame: Any, stream: Any, name: str) -> Callable[[], np.ndarray]:
    return partial(View.of(frame, stream, name).pixels, frame)


@dataclass
class Tally:
    """Decodes packets, and counts how that went."""

    read: int = 0
    lost: int = 0
    places: set[float] = field(default_factory=set)

    def frames(self, packets: Iterable[Any]) -> Iterator[Any]:
        for packet in packets:
            if (frames := decode(packet)) is None:
                self.lost += 1
                self._note(packet.pts, packet.stream)
            for frame in frames or ():
                self.read += 1
                if frame.is_corrupt:  # the decoder has patched it up
                    self._note(frame.pts, packet.stream)
                yield frame

    def warn(self, name: str) -> None:
        warn_of(f"{name} has frames that cannot be decoded", self.places, "Those next to them are used.")

    def _note(self, stamp: int | None, stream: Any) -> None:
        start = stream.start_time or 0
        stamp = start + (stream.duration or 0) if stamp is None else stamp
        self.places.add(float((stamp - start) * stream.time_base))
