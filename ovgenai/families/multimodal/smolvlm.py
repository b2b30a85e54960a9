"""SmolVLM2: Idefics3, and video as one tile a frame with its time written before it."""

from datetime import timedelta

import numpy as np

from ovgenai.families.multimodal.idefics3 import Idefics3, with_longest_side
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.families.processing.video import VideoFormat, spread
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from ovgenai.settings import Settings


class SmolVLM(Idefics3):
    def video_format(self, processor: Settings) -> VideoFormat:
        return _TimedFrames(self, processor)


class _TimedFrames(VideoFormat):
    tag = "<video>"
    list_rate = 24.0

    def __init__(self, family: SmolVLM, processor: Settings) -> None:
        super().__init__(family)
        self.kernel = family.preprocessing.kernel
        sampling = processor.section("video_sampling")
        self.fps, self.max_frames = sampling.get("fps", float, 1.0), sampling.count("max_frames", 64)
        size = processor.section("size") if "size" in processor else sampling.section("video_size")
        self._longest = size.count("longest_edge", 4 * 364)

    def sample(self, video: Video, fps: float, max_frames: int) -> np.ndarray:
        """A long video loses its first and last second."""
        assert video.rate and video.duration
        first, last = 0, len(video) - 1
        if video.duration - 2 > max_frames * fps:
            first, last = int(video.rate), min(last, int(len(video) - video.rate))
        return spread(first, last, min(round(fps * video.duration), max_frames))

    def plan(self, size: Size, detail: str, budget: int | None = None, frames: int = 1) -> Plan:
        """The reference enlarges a frame before it shrinks it to a tile."""
        plan = self._family.plan(size, "low")
        steps = [with_longest_side(size, self._longest)] if detail == "reference" else []
        return Plan((*steps, plan.sizes[-1]), plan.tiles)

    def layout(self, plan: Plan, video: Video, groups: list[int]) -> Layout:
        from num2words import num2words

        length = timedelta(seconds=int(video.times[-1] if video.duration is None else video.duration))
        count = num2words(len(groups))
        parts: Layout = [f"You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"]
        for seconds in video.times[groups]:
            parts += ["\nFrame from {:02d}:{:02d}:".format(*divmod(int(seconds), 60)), *self._family.layout(plan)]
        return [*parts, "\n\n"]
