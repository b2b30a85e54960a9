"""The token cost of each picture, video and recording, known before anything runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ovgenai.errors import InputError
from ovgenai.families.processing.audio import RATE
from ovgenai.families.registry import Modalities
from ovgenai.runtime.multimodal.attachments import Attachment, audio_inputs
from ovgenai.runtime.multimodal.audio import PlannedAudio, plan_audio
from ovgenai.runtime.multimodal.budget import PlannedVisual, plan_media


@dataclass(frozen=True)
class MediaCost:
    """Of one picture, page or video."""

    name: str
    size: str
    resized: list[str]
    """The sizes that it passes through."""
    frames: int
    tiles: int
    """Encoder calls, unless the cache has some."""
    encoded_tokens: int
    """These count towards the budget."""
    visual_tokens: int
    """What is left after pruning."""
    tile_boxes: list[tuple[float, ...]] = field(default_factory=list, kw_only=True, repr=False)
    """The left, top, right and bottom of each tile of a picture or frame, as shares of its sides."""
    detail: str = field(default="", kw_only=True)
    """What `auto` chose, or else the detail that was asked for."""
    reason: str = field(default="", kw_only=True)


@dataclass(frozen=True)
class AudioCost(MediaCost):
    """Of one recording, which has no frames and no visual tokens."""

    seconds: float
    audio_tokens: int


def media_costs(
    modalities: Modalities | None, attachments: Sequence[Attachment], limit: int | None, room: int | None = None
) -> list[MediaCost]:
    """Recordings come last."""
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
