"""What media will cost, known before anything runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from ovgenai.families.registry import Sight
from ovgenai.media.video import Video
from ovgenai.runtime.attachments import Attachment
from ovgenai.runtime.budget import plan_media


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


def media_costs(sight: Sight, attachments: Sequence[Attachment], limit: int | None) -> list[MediaCost]:
    return [
        MediaCost(
            name=item.visual.name,
            size=str(item.visual.size),
            resized=list(dict.fromkeys(map(str, item.plan.sizes))),
            frames=min(len(item.visual), len(item.shots) * sight.video.depth) if isinstance(item.visual, Video) else 1,
            tiles=len(item.plan.tiles) * len(item.shots),
            encoded_tokens=item.tokens,
            visual_tokens=item.kept_tokens,
        )
        for item in plan_media(sight, attachments, limit)
    ]
