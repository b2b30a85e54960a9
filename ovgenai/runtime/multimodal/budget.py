"""The visual token budget: shared between a request's pictures and frames before anything is encoded."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.processing.audio import RATE
from ovgenai.families.processing.plans import Layout, Plan
from ovgenai.families.processing.video import evenly
from ovgenai.families.registry import Modalities
from ovgenai.media.change import change, thumbnail
from ovgenai.media.images import Picture
from ovgenai.media.small_print import has_small_print
from ovgenai.media.video import Video
from ovgenai.runtime.multimodal.attachments import Attachment, Visual, audio_inputs
from ovgenai.runtime.multimodal.audio import AudioInput, PlannedAudio, plan_audio
from ovgenai.runtime.multimodal.pruning import kept_count
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.config import MediaOptions

AUTO_BUDGET = 4096
"""The visual tokens of a request at the details `auto` and `native`, unless `max_visual_tokens` is set."""
_LEAST_FOR_A_FRAME_GROUP = 64
"""The fewest tokens for a frame group. Rather than give fewer, a video file is sampled more thinly."""
_NEARLY = 0.95
"""Half of a 12 MP photo is just short of the 2,048 pixels that many models take."""
_SET = 'Set max_visual_tokens (--max-visual-tokens) or detail="reference"'


@dataclass(frozen=True)
class PlannedVisual:
    """A picture, or a sampled video, with all that decides its cost."""

    modalities: Modalities
    visual: Visual
    options: MediaOptions
    plan: Plan
    """The plan of each frame group."""
    frame_groups: list[int]
    """The frame groups that are encoded. A picture has the one frame group 0."""
    detail: str
    """What `auto` chose, or else the detail that was asked for."""
    reason: str = "as asked"
    share: int | None = None
    """The tokens to which `plan` was shrunk."""

    @property
    def tokens(self) -> int:
        """The number of tokens that the encoder makes."""
        return self.plan.tokens * len(self.frame_groups)

    @property
    def marks(self) -> int:
        """The number of learned tokens such as newlines, which are never pruned."""
        return int(self.plan.is_mark.sum()) * len(self.frame_groups)

    @property
    def moving_tokens(self) -> int:
        """The number of tokens other than marks that are left once static tokens are pruned."""
        prunable = self.tokens - self.marks
        return max(prunable // len(self.frame_groups), kept_count(prunable, self.options.static_pruning_ratio))

    @property
    def kept_tokens(self) -> int:
        """The number of tokens that reach the language model."""
        return kept_count(self.moving_tokens, self.options.pruning_ratio) + self.marks

    @property
    def depth(self) -> int:
        """Frames in a frame group."""
        return self.modalities.video.depth if isinstance(self.visual, Video) else 1

    @property
    def frame_count(self) -> int:
        return min(len(self.visual), len(self.frame_groups) * self.depth) if isinstance(self.visual, Video) else 1

    @cached_property
    def layout(self) -> Layout:
        if isinstance(self.visual, Video):
            return self.modalities.video.layout(self.plan, self.visual, self.frame_groups)
        return self.modalities.pictures.layout(self.plan)

    def frames(self) -> Iterator[np.ndarray]:
        """The frames of `frame_groups`, decoded in turn. A last frame group that is short repeats the last frame."""
        assert not isinstance(self.visual, EncodedImage)
        if not isinstance(self.visual, Video):
            return iter([self._smallest_enough(self.visual).load()])
        places = np.add.outer(np.multiply(self.frame_groups, self.depth), range(self.depth)).ravel()
        return self.visual.read(self.visual.numbers[np.minimum(places, len(self.visual) - 1)].tolist())

    def _smallest_enough(self, picture: Picture) -> Picture:
        """The picture to decode. Under `auto`, a JPEG is decoded no larger than its plan needs."""
        if self.options.detail != "auto" or self.detail == "reference":
            return picture
        needed = _NEARLY * np.max([*self.plan.sizes, *(size for tile in self.plan.tiles for size in tile.sizes)], 0)
        large = (each for each in picture.reductions() if (each.size >= needed).all())
        return next(
            (each for each in large if replace(self, visual=each).plan_within(self.share) == self.plan), picture
        )

    def plan_within(self, share: int | None) -> Plan:
        return _plan(self.modalities, self.visual, self.options, self.detail, share)


class VisualBudget:
    """Shares the token budget.

    Each picture and frame group gets an equal share at most. What a small one leaves goes to the larger ones.

    Recordings are passed over. `limit` is the caller's own budget, and `room` all that a prompt may have.
    """

    def __init__(
        self, modalities: Modalities, attachments: Sequence[Attachment], limit: int | None, room: int | None
    ) -> None:
        given = [(visual, item.options) for item in attachments for visual in item.visuals]
        media = [_unbounded(modalities, each, options) for each, options in given if not isinstance(each, AudioInput)]
        self._is_automatic = limit is None and any(item.detail == "native" for item in media)
        self._limit = limit
        self._room = room
        self._budget = min(AUTO_BUDGET, room or AUTO_BUDGET) if self._is_automatic else limit
        has_room = self._budget is None or _total(media) < self._budget
        self._unbounded = [_with_chosen_detail(item, has_room=has_room) for item in media]
        self._share()

    def give_way(self, tokens: int) -> bool:
        """Try to free so many tokens for the rest of the prompt.

        Only an automatic budget does: for a device with little room, or where `auto` chose to enlarge a picture.
        """
        is_enlarged = any(item.options.detail == "auto" and item.detail == "reference" for item in self.media)
        if not (self._is_automatic and (self._room or is_enlarged)):
            return False
        before = _total(self.media)
        self._budget = max(1, before - tokens)
        self._share()
        return _total(self.media) < before

    def check(self) -> None:
        """Refuse media that do not fit, and say what an automatic budget has shrunk."""
        total = _total(self.media)
        budget = self._budget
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
        media = self._unbounded
        budget = self._budget
        if budget is not None and _total(media) > budget:
            media = _with_fewer_frames(media, budget)
        thinned_by = _total(self._unbounded) - _total(media)
        media = [_without_stills(item) for item in media]
        self._wanted = _total(media) + thinned_by
        self.media = _shrunk(media, budget) if budget is not None and _total(media) > budget else media


def plan_media(
    modalities: Modalities, attachments: Sequence[Attachment], limit: int | None, room: int | None = None
) -> list[PlannedVisual]:
    """Plans media that have no prompt around them."""
    budget = VisualBudget(modalities, attachments, limit, room)
    budget.check()
    return budget.media


def _total(media: Sequence[PlannedVisual]) -> int:
    return sum(item.tokens for item in media)


def _plan(modalities: Modalities, visual: Visual, options: MediaOptions, detail: str, share: int | None = None) -> Plan:
    if isinstance(visual, EncodedImage):
        return visual.plan
    try:
        if isinstance(visual, Video):
            return modalities.video.plan(visual.size, detail, share, len(visual))
        if options.pan_and_scan:
            return modalities.pictures.pan_and_scan(visual.size, share)
        return modalities.pictures.plan(visual.size, detail, share)
    except InputError as error:
        raise InputError(f"Cannot use {visual.name}: {error}") from None


def _unbounded(modalities: Modalities, visual: Visual, options: MediaOptions) -> PlannedVisual:
    groups = 1
    form = modalities.video
    detail = "native" if options.detail == "auto" else options.detail
    if modalities.page_reader and options.detail == "auto" and not isinstance(visual, Video):
        plan = _plan(modalities, visual, options, "reference")
        reason = "this model was trained on whole pages"
        return PlannedVisual(modalities, visual, options, plan, [0], "reference", reason)
    if isinstance(visual, Video):
        if visual.is_file:
            visual = visual.select(form.sample(visual, options.fps or form.fps, options.max_frames or form.max_frames))
        elif options.max_frames and len(visual) > options.max_frames:
            visual = _thinned(visual, options.max_frames)
        visual = replace(visual, rate=visual.rate or options.fps or form.list_rate)
        groups = math.ceil(len(visual) / form.depth)
    plan = _plan(modalities, visual, options, detail)
    return PlannedVisual(modalities, visual, options, plan, list(range(groups)), detail)


def _with_chosen_detail(item: PlannedVisual, *, has_room: bool) -> PlannedVisual:
    """Settle `auto`. The pixels are read only where they decide."""
    if item.options.detail != "auto" or item.detail != "native" or isinstance(item.visual, EncodedImage):
        return item
    if isinstance(item.visual, Video):
        return replace(item, reason="frames are not enlarged")
    enlarged = _plan(item.modalities, item.visual, item.options, "reference")
    if enlarged == item.plan:
        return replace(item, reason="the reference sees it the same way")
    if not has_room:
        return replace(item, reason="the budget has no room to enlarge it")
    if has_small_print(item.visual.load()):
        return replace(item, plan=enlarged, detail="reference", reason="it has small print")
    return replace(item, reason="no small print was found")


def _thinned(video: Video, count: int) -> Video:
    return video.select(evenly(len(video), count))


def _with_fewer_frames(media: list[PlannedVisual], budget: int) -> list[PlannedVisual]:
    """Samples video files more thinly.

    Files share what the other media leave when those, too, are down to a frame group's least.
    """

    def least(item: PlannedVisual) -> int:
        return max(item.plan_within(_LEAST_FOR_A_FRAME_GROUP).tokens, min(item.plan.tokens, _LEAST_FOR_A_FRAME_GROUP))

    files = [index for index, item in enumerate(media) if isinstance(item.visual, Video) and item.visual.is_file]
    left = budget - sum(least(item) * len(item.frame_groups) for index, item in enumerate(media) if index not in files)
    media = list(media)
    for done, index in enumerate(sorted(files, key=lambda index: len(media[index].frame_groups))):
        item = media[index]
        groups = max(1, left // (len(files) - done) // least(item))
        if groups < len(item.frame_groups) and isinstance(item.visual, Video):
            video = _thinned(item.visual, groups * item.depth)
            media[index] = replace(item, visual=video, frame_groups=list(range(groups)))
        left -= least(item) * len(media[index].frame_groups)
    return media


def _without_stills(item: PlannedVisual) -> PlannedVisual:
    """Drop each frame group in which no frame differs enough from the last frame that was kept."""
    if not isinstance(item.visual, Video) or not item.options.min_frame_change:
        return item
    thumbnails = map(thumbnail, item.frames())
    groups = []
    last = None
    for group in item.frame_groups:
        frames = list(islice(thumbnails, item.depth))
        if last is None or max(change(last, frame) for frame in frames) >= item.options.min_frame_change:
            groups.append(group)
            last = frames[-1]
    return replace(item, frame_groups=groups)


def _shrunk(media: list[PlannedVisual], budget: int) -> list[PlannedVisual]:
    def order(index: int) -> int:
        return 0 if isinstance(media[index].visual, EncodedImage) else media[index].plan.tokens  # those cannot shrink

    media = list(media)
    waiting = sum(len(item.frame_groups) for item in media)
    for index in sorted(range(len(media)), key=order):
        item = media[index]
        share = budget // waiting
        media[index] = replace(item, plan=item.plan_within(share), share=share)
        budget = budget - media[index].tokens
        waiting = waiting - len(item.frame_groups)
    return media


@dataclass(frozen=True)
class MediaCost:
    """The cost of one picture, page or video."""

    name: str
    size: str
    resized: list[str]
    """The sizes that it passes through."""
    frames: int
    tiles: int
    """Encoder calls, unless the cache has some."""
    encoded_tokens: int
    """The tokens that the encoder makes, which count towards the budget."""
    visual_tokens: int
    """The tokens that are left after pruning."""
    tile_boxes: list[tuple[float, ...]] = field(default_factory=list, kw_only=True, repr=False)
    """The left, top, right and bottom of each tile of a picture or frame, as shares of its sides."""
    detail: str = field(default="", kw_only=True)
    """What `auto` chose, or else the detail that was asked for."""
    reason: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class AudioCost(MediaCost):
    """The cost of one recording, which has no frames and no visual tokens."""

    seconds: float
    audio_tokens: int


def media_costs(
    modalities: Modalities | None, attachments: Sequence[Attachment], limit: int | None, room: int | None = None
) -> list[MediaCost]:
    """The cost of each picture, video and recording. Recordings come last."""
    audio_costs = [_audio_cost(plan_audio(modalities, audio)) for audio in audio_inputs(attachments)]
    if modalities is None:
        raise InputError("This is a text model, so it takes no pictures. Use a vision-language model.")
    return [*map(_visual_cost, plan_media(modalities, attachments, limit, room)), *audio_costs]


def _visual_cost(item: PlannedVisual) -> MediaCost:
    return MediaCost(
        name=item.visual.name,
        size=str(item.visual.size),
        resized=list(dict.fromkeys(map(str, item.plan.sizes))),
        frames=item.frame_count,
        tiles=len(item.plan.tiles) * len(item.frame_groups),
        encoded_tokens=item.tokens,
        visual_tokens=item.kept_tokens,
        tile_boxes=[tuple(map(float, tile.box)) for tile in item.plan.tiles],
        detail=item.detail,
        reason=item.reason,
    )


def _audio_cost(item: PlannedAudio) -> AudioCost:
    seconds = len(item.audio.samples) / RATE
    return AudioCost(item.audio.name, f"{seconds:.1f} s", [], 0, len(item.segments), 0, 0, seconds, item.kept_tokens)
