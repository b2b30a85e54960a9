"""Shares a request's visual tokens between its pictures and frames, before anything is encoded."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.families.processing.video import evenly
from ovgenai.families.registry import Sight
from ovgenai.media.change import change, thumbnail
from ovgenai.media.small_print import has_small_print
from ovgenai.media.video import Video
from ovgenai.runtime.multimodal.attachments import Attachment, Visual
from ovgenai.runtime.multimodal.audio import Sound
from ovgenai.runtime.multimodal.pruning import kept_count
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.media_options import Viewing

AUTO_BUDGET = 4096
"""The visual tokens of a request at the details `auto` and `native`, unless `max_visual_tokens` is set."""
_LEAST_FOR_A_SHOT = 64
"""Rather than give its shots fewer tokens, a video file is sampled more thinly."""
_SET = 'Set max_visual_tokens (--max-visual-tokens) or detail="reference"'


@dataclass(frozen=True)
class Planned:
    """A picture, or a sampled video, with all that decides its cost."""

    visual: Visual
    viewing: Viewing
    plan: Plan
    """Of each shot."""
    shots: list[int]
    """Those that are encoded. A picture has the one shot 0."""
    detail: str
    """What `auto` chose, or else the detail that was asked for."""
    reason: str = "as asked"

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


class VisualBudget:
    """Each picture and each shot gets an equal share at most, and what a small one leaves goes to the larger ones.

    Recordings are passed over. `limit` is the caller's own budget, and `room` all that a prompt may have.
    """

    def __init__(self, sight: Sight, attachments: Sequence[Attachment], limit: int | None, room: int | None) -> None:
        visuals = [(visual, item.viewing) for item in attachments for visual in item.visuals]
        media = [_unbounded(sight, visual, viewing) for visual, viewing in visuals if not isinstance(visual, Sound)]
        self._is_automatic = limit is None and any(item.viewing.detail in ("auto", "native") for item in media)
        self._sight, self._limit, self._room = sight, limit, room
        self._budget = min(AUTO_BUDGET, room or AUTO_BUDGET) if self._is_automatic else limit
        has_room = self._budget is None or _total(media) < self._budget
        self._unbounded = [_with_chosen_detail(sight, item, has_room=has_room) for item in media]
        self._share()

    def give_way(self, tokens: int) -> bool:
        """Try to free so many tokens for the rest of the prompt.

        Only an automatic budget does: for a device with little room, or where `auto` chose to enlarge a picture.
        """
        is_enlarged = any(item.viewing.detail == "auto" and item.detail == "reference" for item in self.media)
        if not (self._is_automatic and (self._room or is_enlarged)):
            return False
        before = _total(self.media)
        self._budget = max(1, before - tokens)
        self._share()
        return _total(self.media) < before

    def check(self) -> None:
        """Refuse media that do not fit, and say what an automatic budget has shrunk."""
        total, budget = _total(self.media), self._budget
        if self._limit is not None and total > self._limit:
            raise InputError(f"max_visual_tokens is {budget}, but these pictures need at least {total}. Raise it.")
        if not self._is_automatic:
            return
        if _total([item for item in self.media if not isinstance(item.visual, EncodedImage)]) > AUTO_BUDGET:
            raise InputError(
                f"These pictures and frames need at least {total} visual tokens, but the budget is {AUTO_BUDGET}. "
                "Give fewer (pages, max_frames), or raise max_visual_tokens (--max-visual-tokens)."
            )
        if total < self._wanted:
            cause = f"the budget of {budget}" if budget == AUTO_BUDGET else "the room that the prompt has"
            remedy = "Load the model with a larger MAX_PROMPT_LEN" if self._room and budget != AUTO_BUDGET else _SET
            warnings.warn(
                f"The pictures and frames were shrunk from {self._wanted} to {total} visual tokens for {cause}. "
                f"{remedy} to change that.",
                stacklevel=2,
            )

    def _share(self) -> None:
        sight, media, budget = self._sight, self._unbounded, self._budget
        if budget is not None and _total(media) > budget:
            media = _with_fewer_frames(sight, media, budget)
        thinned_by = _total(self._unbounded) - _total(media)
        media = [_without_stills(sight, item) for item in media]
        self._wanted = _total(media) + thinned_by
        self.media = _shrunk(sight, media, budget) if budget is not None and _total(media) > budget else media


def plan_media(
    sight: Sight, attachments: Sequence[Attachment], limit: int | None, room: int | None = None
) -> list[Planned]:
    """For media without a prompt around them."""
    budget = VisualBudget(sight, attachments, limit, room)
    budget.check()
    return budget.media


def _total(media: Sequence[Planned]) -> int:
    return sum(item.tokens for item in media)


def _plan(sight: Sight, visual: Visual, viewing: Viewing, detail: str, share: int | None) -> Plan:
    if isinstance(visual, EncodedImage):
        return visual.plan
    try:
        if isinstance(visual, Video):
            return sight.video.plan(visual.size, detail, share, len(visual))
        if viewing.pan_and_scan:
            return sight.pictures.pan_and_scan(visual.size, share)
        return sight.pictures.plan(visual.size, detail, share)
    except InputError as error:
        raise InputError(f"Cannot use {visual.name}: {error}") from None


def _unbounded(sight: Sight, visual: Visual, viewing: Viewing) -> Planned:
    shots, form, detail = 1, sight.video, "native" if viewing.detail == "auto" else viewing.detail
    if isinstance(visual, Video):
        if visual.is_file:
            visual = visual.select(form.sample(visual, viewing.fps or form.fps, viewing.max_frames or form.max_frames))
        elif viewing.max_frames and len(visual) > viewing.max_frames:
            visual = _thinned(visual, viewing.max_frames)
        visual = replace(visual, rate=visual.rate or viewing.fps or form.list_rate)
        shots = math.ceil(len(visual) / form.depth)
    return Planned(visual, viewing, _plan(sight, visual, viewing, detail, None), list(range(shots)), detail)


def _with_chosen_detail(sight: Sight, item: Planned, *, has_room: bool) -> Planned:
    """Settle `auto`. The pixels are read only where they decide."""
    if item.viewing.detail != "auto" or isinstance(item.visual, EncodedImage):
        return item
    if isinstance(item.visual, Video):
        return replace(item, reason="frames are not enlarged")
    if (enlarged := _plan(sight, item.visual, item.viewing, "reference", None)) == item.plan:
        return replace(item, reason="the reference sees it the same way")
    if not has_room:
        return replace(item, reason="the budget has no room to enlarge it")
    if has_small_print(item.visual.load()):
        return replace(item, plan=enlarged, detail="reference", reason="it has small print")
    return replace(item, reason="no small print was found")


def _thinned(video: Video, count: int) -> Video:
    return video.select(evenly(len(video), count))


def _with_fewer_frames(sight: Sight, media: list[Planned], budget: int) -> list[Planned]:
    """Files share what the other media leave when those, too, are down to a shot's least."""

    def least(item: Planned) -> int:
        return max(
            _plan(sight, item.visual, item.viewing, item.detail, _LEAST_FOR_A_SHOT).tokens,
            min(item.plan.tokens, _LEAST_FOR_A_SHOT),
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
        media[index] = replace(item, plan=_plan(sight, item.visual, item.viewing, item.detail, budget // waiting))
        budget, waiting = budget - media[index].tokens, waiting - len(item.shots)
    return media
