"""Video input: frame sampling and layout. A family without a format of its own takes frames as pictures."""

from typing import Protocol

import numpy as np
from PIL.Image import Resampling

from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.media.images import Size
from ovgenai.media.video import Video


class _Pictures(Protocol):
    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan: ...

    def layout(self, plan: Plan) -> Layout: ...


class VideoFormat:
    """A frame group is the frames that one encoder call sees. Every frame group of a video has the same plan."""

    tag = ""
    """The family's own tag for a video in a prompt; empty where frames go as pictures."""
    depth = 1
    """Frames in a frame group."""
    kernel: Resampling | None = None
    """Where set, a plan is a chain of resizes with this filter, and gives one tile."""
    list_rate = 1.0
    """The rate of given frames that state none."""
    fps = 1.0
    """The rate at which a file is sampled by default."""
    max_frames = 32

    def __init__(self, family: _Pictures) -> None:
        self._family = family

    def sample(self, video: Video, fps: float, max_frames: int) -> np.ndarray:
        """The places of the frames to take from a file."""
        return spread(0, len(video) - 1, min(round(fps * (video.duration or 0)), max_frames))

    def plan(self, size: Size, detail: str, budget: int | None = None, frames: int = 1) -> Plan:
        """The plan of each frame group, in a video of so many `frames`."""
        return self._family.plan(size, detail, budget)

    def layout(self, plan: Plan, video: Video, groups: list[int]) -> Layout:
        """The whole video's, of which the frame groups `groups` are shown."""
        return [item for _ in groups for item in self._family.layout(plan)]


def spread(first: int, last: int, count: int) -> np.ndarray:
    """Up to `count` places from first to last, and at least one."""
    return np.unique(np.linspace(first, last, max(1, min(count, last - first + 1)), dtype=np.int64))


def evenly(length: int, count: int) -> np.ndarray:
    """The first place of each of `count` equal parts."""
    return np.arange(count) * length // count
