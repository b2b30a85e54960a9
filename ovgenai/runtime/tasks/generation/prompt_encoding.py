"""Encodes a planned prompt: media are decoded, encoded and pruned, one picture or frame group at a time."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise
from typing import TypeAlias

import numpy as np

from ovgenai.families.processing.plans import Tile
from ovgenai.media.images import Picture
from ovgenai.media.video import Video
from ovgenai.runtime.engine.prompt import MediaChunk, Prompt, TextChunk
from ovgenai.runtime.engine.scheduler import Encode, Work
from ovgenai.runtime.multimodal.audio import PlannedAudio
from ovgenai.runtime.multimodal.budget import PlannedVisual
from ovgenai.runtime.multimodal.pruning import kept_count, relevance, select_diverse, select_moving
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import KeptRegions, token_boxes
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.text.text_tokenizer import SLOT_ID

EncodedMedia: TypeAlias = dict[Hashable, list[MediaChunk]]
"""The chunks of one conversation's media, by how they are planned."""


@dataclass
class PromptEncoder:
    """Its methods are work for the scheduler, and pause before each tile, so that other requests can step."""

    model: GenerationModel
    adapters: Mapping[str, np.ndarray]
    metrics: PerfMetrics
    encoded: EncodedMedia = field(default_factory=dict)
    regions: list[KeptRegions] = field(default_factory=list)
    """Filled in for each picture or video, where any is pruned."""

    def encode(self, planned: PlannedPrompt) -> Work[Prompt]:
        slots = np.flatnonzero(planned.ids == SLOT_ID).tolist()
        texts = [planned.ids[start + 1 : stop] for start, stop in pairwise([-1, *slots, len(planned.ids)])]
        with self.metrics.timing("prepare_embeddings"):
            visuals = (item for item, _ in planned.media if isinstance(item, PlannedVisual))
            key = tuple((item.plan, *item.frame_groups) for item in visuals)
            if key not in self.encoded:
                self.encoded[key] = yield from self._media_chunks(planned)
            media = self.encoded[key]
        chunks: list[TextChunk | MediaChunk] = [TextChunk(texts[0])]
        for chunk, following in zip(media, texts[1:], strict=True):
            chunks += [chunk, TextChunk(following)]
        return Prompt(chunks, self.model.engine.backend.position_axes, planned.header)

    def frame_groups(self, item: PlannedVisual) -> Work[list[np.ndarray]]:
        """The embeddings of each frame group."""
        if isinstance(item.visual, EncodedImage):
            return [item.visual.rows]
        yield Encode()
        frames = item.frames()
        is_video = isinstance(item.visual, Video)
        groups = []
        for _ in item.frame_groups:
            pixels = np.stack(list(islice(frames, item.depth)))
            tiles = []
            for tile in self.model.vision.encode(pixels, item.plan, self.adapters, self.metrics, is_video=is_video):
                tiles.append(tile)
                yield Encode()
            groups.append(item.plan.arrange(tiles))
        return groups

    def _media_chunks(self, planned: PlannedPrompt) -> Work[list[MediaChunk]]:
        """One chunk for each run of tiles that no text interrupts."""
        is_pruned = any(item.kept_tokens < item.tokens for item, _ in planned.media if isinstance(item, PlannedVisual))
        asked = {text: self._mean_embedding(text) for text in {text for _, text in planned.media if is_pruned}}
        chunks = []
        for item, question in planned.media:
            if isinstance(item, PlannedAudio):
                chunks.append((yield from self._audio_chunk(item, planned.mode)))
                continue
            groups = yield from self.frame_groups(item)
            is_mark = item.plan.is_mark
            kept = np.tile(is_mark | (item.kept_tokens == item.tokens), (len(groups), 1))
            if item.kept_tokens < item.tokens:
                embeddings = [item.modalities.pictures.columns.split(rows[~is_mark])[0] for rows in groups]
                kept[:, ~is_mark] = yield from self._choose(item, embeddings, asked[question])
            if is_pruned:
                self.regions.append(_regions(item, kept[:, ~is_mark]))
            chunks += _runs(item, np.concatenate(groups), kept.ravel())
        return chunks

    def _audio_chunk(self, item: PlannedAudio, mode: str | None) -> Work[MediaChunk]:
        assert self.model.audio is not None
        segments = []
        yield Encode()
        for segment in self.model.audio.encode(item, mode, self.adapters, self.metrics):
            segments.append(segment)
            yield Encode()
        rows = np.concatenate(segments)
        return MediaChunk(rows, np.arange(len(rows))[None], len(rows), is_visual=False)

    def _choose(self, item: PlannedVisual, groups: list[np.ndarray], asked: np.ndarray | None) -> Work[np.ndarray]:
        """bool `[frame groups, tokens]`. Static tokens go first; then each group loses the same share of the rest."""
        kept = np.zeros((len(groups), len(groups[0])), bool)
        candidates = chosen = 0
        with self.metrics.timing("pruning"):
            for index, moving in enumerate(select_moving(groups, item.moving_tokens)):
                yield Encode()
                candidates += len(moving)
                count = kept_count(candidates, item.options.pruning_ratio) - chosen
                if count:
                    rows = groups[index][moving]
                    diverse = select_diverse(rows, relevance(rows, asked), item.options.relevance_weight, count)
                    kept[index, moving[diverse]] = True
                    chosen += count
        return kept

    def _mean_embedding(self, text: str) -> np.ndarray | None:
        tokenizer, embed = self.model.tokenizer.text, self.model.engine.embed
        ids = tokenizer.encode(tokenizer.as_typed(text), add_special_tokens=False)
        columns = self.model.vision.modalities.pictures.columns
        return columns.split(embed(ids))[0].mean(0) if embed and len(ids) else None


def _runs(item: PlannedVisual, rows: np.ndarray, kept: np.ndarray) -> list[MediaChunk]:
    family = item.modalities.pictures
    chunks = []
    start = 0
    for is_run, run in groupby(item.layout, lambda part: isinstance(part, Tile)):
        if is_run:
            positions = family.positions([part for part in run if isinstance(part, Tile)])
            stop = start + positions.shape[1]
            chunk = MediaChunk(rows[start:stop], positions, int(positions.max()) + 1, family.columns.two_way)
            chunks.append(chunk.pruned(kept[start:stop]))
            start = stop
    return chunks


def _regions(item: PlannedVisual, kept: np.ndarray) -> KeptRegions:
    visual, times = item.visual, [0.0]
    load: Callable[[int], np.ndarray] | None = None
    if isinstance(visual, Video):
        firsts = np.multiply(item.frame_groups, item.depth)
        times, load = visual.times[firsts].tolist(), lambda group: next(visual.read([visual.numbers[firsts[group]]]))
    elif isinstance(visual, Picture):
        load = lambda _: visual.load()  # noqa: E731
    return KeptRegions(visual.name, visual.size, token_boxes(item.plan, visual.size), kept, times, load)
