"""Shares a request's visual tokens between its pictures and frames, before anything is encoded."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.plans import Layout, Plan
from ovgenai.families.registry import Sight
from ovgenai.families.video import evenly
from ovgenai.media.change import change, thumbnail
from ovgenai.media.video import Video
from ovgenai.runtime.attachments import Attachment, Visual
from ovgenai.runtime.audio import Sound
from ovgenai.runtime.pruning import kept_count
from ovgenai.runtime.viewing import Viewing
from ovgenai.runtime.vision import EncodedImage

AUTO_BUDGET = 4096
"""The visual tokens that a request gets at `detail="auto"` unless `max_visual_tokens` says otherwise."""
_LEAST_FOR_A_SHOT = 64
"""Rather than give its shots fewer tokens, a video file is sampled more thinly."""


@dataclass(frozen=True)
class Planned:
    """A picture, or a sampled video, with all that decides its cost."""

    visual: Visual
    viewing: Viewing
    plan: Plan
    """Of each shot."""
    shots: list[int]
    """Those that are encoded. A picture has the one shot 0."""

    @property
    def tokens(self) -> int:
        """What the encoder makes."""
        return self.plan.tokens * len(self.shots)

    @property
    def marks(self) -> int:
        """Learned rows such as newlines, which are never pruned."""
        return int(self.plan.is_mark.sum()) * len(self.shots)

    @property
    def moving_tokens(self) -> int:
        """What is left of the others once static tokens are pruned."""
        prunable = self.tokens - self.marks
        return max(prunable // len(self.shots), kept_count(prunable, self.viewing.static_pruning_ratio))

    @property
    def kept_tokens(self) -> int:
        """What reaches the language model."""
        return kept_count(self.moving_tokens, self.viewing.pruning_ratio) + self.marks

    def layout(self, sight: Sight) -> Layout:
        if isinstance(self.visual, Video):
            return sight.video.layout(self.plan, self.visual, self.shots)
        return sight.pictures.layout(self.plan)


def frames_of(video: Video, shots: Sequence[int], depth: int) -> list[int]:
    """The numbers of the frames in `shots`. A last shot that is short repeats the last frame."""
    return (
        video.numbers[np.minimum(np.add.outer(np.multiply(shots, depth), range(depth)), len(video) - 1)]
        .ravel()
        .tolist()
    )


def plan_media(sight: Sight, attachments: Sequence[Attachment], limit: int | None) -> list[Planned]:
    """Each picture and each shot gets an equal share at most, and what a small one leaves goes to the larger ones.

    Recordings are passed over.
    """
    visuals = [(visual, item.viewing) for item in attachments for visual in item.visuals]
    media = [_unbounded(sight, visual, viewing) for visual, viewing in visuals if not isinstance(visual, Sound)]
    is_automatic = limit is None and any(item.viewing.detail == "auto" for item in media)
    budget, wanted = AUTO_BUDGET if is_automatic else limit, _total(media)
    if budget is not None and wanted > budget:
        media = _with_fewer_frames(sight, media, budget)
    thinned_by = wanted - _total(media)
    media = [_without_stills(sight, item) for item in media]
    wanted = _total(media) + thinned_by
    if budget is not None and _total(media) > budget:
        media = _shrunk(sight, media, budget)
    if limit is not None and _total(media) > limit:
        raise InputError(f"max_visual_tokens is {limit}, but these pictures need at least {_total(media)}. Raise it.")
    if is_automatic and _total(media) < wanted:
        warnings.warn(
            f"The pictures and frames were shrunk from {wanted} to {_total(media)} visual tokens for the budget of "
            f'{budget}. Set max_visual_tokens (--max-visual-tokens) or detail="reference" to change that.',
            stacklevel=2,
        )
    return media


def _total(media: Sequence[Planned]) -> int:
    return sum(item.tokens for item in media)


def _plan(sight: Sight, visual: Visual, viewing: Viewing, share: int | None) -> Plan:
    if isinstance(visual, EncodedImage):
        return visual.plan
    try:
        if isinstance(visual, Video):
            return sight.video.plan(visual.size, viewing.detail, share, len(visual))
        if viewing.pan_and_scan:
            return sight.pictures.pan_and_scan(visual.size, share)
        return sight.pictures.plan(visual.size, viewing.detail, share)
    except InputError as error:
        raise InputError(f"Cannot use {visual.name}: {error}") from None


def _unbounded(sight: Sight, visual: Visual, viewing: Viewing) -> Planned:
    shots, form = 1, sight.video
    if isinstance(visual, Video):
        if visual.is_file:
            visual = visual.select(form.sample(visual, viewing.fps or form.fps, viewing.max_frames or form.max_frames))
        elif viewing.max_frames and len(visual) > viewing.max_frames:
            visual = _thinned(visual, viewing.max_frames)
        visual = replace(visual, rate=visual.rate or viewing.fps or form.list_rate)
        shots = math.ceil(len(visual) / form.depth)
    return Planned(visual, viewing, _plan(sight, visual, viewing, None), list(range(shots)))


def _thinned(video: Video, count: int) -> Video:
    return video.select(evenly(len(video), count))


def _with_fewer_frames(sight: Sight, media: list[Planned], budget: int) -> list[Planned]:
    """Files share what the other media leave when those, too, are down to a shot's least."""

    def least(item: Planned) -> int:
        return max(
            _plan(sight, item.visual, item.viewing, _LEAST_FOR_A_SHOT).tokens, min(item.plan.tokens, _LEAST_FOR_A_SHOT)
        )

    files = [index for index, item in enumerate(media) if isinstance(item.visual, Video) and item.visual.is_file]
    left = budget - sum(least(item) * len(item.shots) for index, item in enumerate(media) if index not in files)
    media = list(media)
    for done, index in enumerate(sorted(files, key=lambda index: len(media[index].shots))):
        item = media[index]
        shots = max(1, left // (len(files) - done) // least(item))
        if shots < len(item.shots) and isinstance(item.visual, Video):
            media[index] = replace(
                item, visual=_thinned(item.visual, shots * sight.video.depth), shots=list(range(shots))
            )
        left -= least(item) * len(media[index].shots)
    return media


def _without_stills(sight: Sight, item: Planned) -> Planned:
    """Drop each shot in which no frame differs enough from the last frame that was kept."""
    if not isinstance(item.visual, Video) or not item.viewing.min_frame_change:
        return item
    depth, shots, last = sight.video.depth, [], None
    thumbnails = map(thumbnail, item.visual.read(frames_of(item.visual, item.shots, depth)))
    for shot in item.shots:
        frames = list(islice(thumbnails, depth))
        if last is None or max(change(last, frame) for frame in frames) >= item.viewing.min_frame_change:
            shots.append(shot)
            last = frames[-1]
    return replace(item, shots=shots)


def _shrunk(sight: Sight, media: list[Planned], budget: int) -> list[Planned]:
    def order(index: int) -> int:
        return 0 if isinstance(media[index].visual, EncodedImage) else media[index].plan.tokens  # those cannot shrink

    media, waiting = list(media), sum(len(item.shots) for item in media)
    for index in sorted(range(len(media)), key=order):
        item = media[index]
        media[index] = replace(item, plan=_plan(sight, item.visual, item.viewing, budget // waiting))
        budget, waiting = budget - media[index].tokens, waiting - len(item.shots)
    return media
