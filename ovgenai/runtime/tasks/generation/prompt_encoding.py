"""Encodes a planned prompt: media are decoded, encoded and pruned, one picture or frame group at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise

import numpy as np

from ovgenai.families.processing.plans import Tile
from ovgenai.media.images import Picture
from ovgenai.media.video import Video
from ovgenai.runtime.engine.prompt import MediaChunk, Prompt, TextChunk
from ovgenai.runtime.multimodal.audio import PlannedAudio
from ovgenai.runtime.multimodal.budget import PlannedVisual
from ovgenai.runtime.multimodal.pruning import kept_count, relevance, select_diverse, select_moving
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import KeptRegions, token_boxes
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.tasks.generation.prompt_planning import PlannedPrompt
from ovgenai.runtime.text.text_tokenizer import SLOT_ID


@dataclass
class PromptEncoder:
    model: GenerationModel
    adapters: Mapping[str, np.ndarray]
    metrics: PerfMetrics
    check_cancelled: Callable[[], None] = lambda: None
    regions: list[KeptRegions] = field(default_factory=list)
    """Filled in for each picture or video, where any is pruned."""

    def encode(self, planned: PlannedPrompt) -> Prompt:
        slots = np.flatnonzero(planned.ids == SLOT_ID).tolist()
        texts = [planned.ids[start + 1 : stop] for start, stop in pairwise([-1, *slots, len(planned.ids)])]
        chunks: list[TextChunk | MediaChunk] = [TextChunk(texts[0])]
        with self.metrics.timing("prepare_embeddings"):
            for chunk, following in zip(self._media_chunks(planned), texts[1:], strict=True):
                chunks += [chunk, TextChunk(following)]
        return Prompt(chunks, self.model.engine.backend.position_axes, planned.header)

    def frame_groups(self, item: PlannedVisual) -> Iterator[np.ndarray]:
        """The rows of each frame group."""
        visual, vision = item.visual, self.model.vision
        if isinstance(visual, EncodedImage):
            yield visual.rows
            return
        frames, is_video = item.frames(), isinstance(visual, Video)
        for _ in item.frame_groups:
            rows = []
            group = np.stack(list(islice(frames, item.depth)))
            for tile_rows in vision.encode(group, item.plan, self.adapters, self.metrics, is_video=is_video):
                rows.append(tile_rows)
                self.check_cancelled()
            yield item.plan.arrange(rows)

    def _media_chunks(self, planned: PlannedPrompt) -> Iterator[MediaChunk]:
        """One for each run of tiles that no text interrupts."""
        is_pruned = any(item.kept_tokens < item.tokens for item, _ in planned.media if isinstance(item, PlannedVisual))
        asked = {text: self._mean_embedding(text) for text in {text for _, text in planned.media if is_pruned}}
        for item, question in planned.media:
            if isinstance(item, PlannedAudio):
                yield self._audio_chunk(item, planned.mode)
                continue
            groups, family, is_mark = list(self.frame_groups(item)), item.modalities.pictures, item.plan.is_mark
            kept = np.tile(is_mark | (item.kept_tokens == item.tokens), (len(groups), 1))
            if item.kept_tokens < item.tokens:
                embeddings = [family.columns.split(rows[~is_mark])[0] for rows in groups]
                kept[:, ~is_mark] = self._choose(item, embeddings, asked[question])
            if is_pruned:
                self.regions.append(_regions(item, kept[:, ~is_mark]))
            rows, kept, start = np.concatenate(groups), kept.ravel(), 0
            for is_run, run in groupby(item.layout, lambda part: isinstance(part, Tile)):
                if is_run:
                    positions = family.positions([part for part in run if isinstance(part, Tile)])
                    span = slice(start, start := start + positions.shape[1])
                    chunk = MediaChunk(rows[span], positions, int(positions.max()) + 1, family.columns.two_way)
                    yield chunk.pruned(kept[span])

    def _audio_chunk(self, item: PlannedAudio, mode: str | None) -> MediaChunk:
        assert self.model.audio is not None
        segments = []
        for rows in self.model.audio.encode(item, mode, self.adapters, self.metrics):
            segments.append(rows)
            self.check_cancelled()
        rows = np.concatenate(segments)
        return MediaChunk(rows, np.arange(len(rows))[None], len(rows), is_visual=False)

    def _choose(self, item: PlannedVisual, groups: list[np.ndarray], asked: np.ndarray | None) -> np.ndarray:
        """bool `[frame groups, tokens]`. Static tokens go first; then each group loses the same share of the rest."""
        kept, candidates, chosen = np.zeros((len(groups), len(groups[0])), bool), 0, 0
        with self.metrics.timing("pruning"):
            for index, moving in enumerate(select_moving(groups, item.moving_tokens)):
                candidates += len(moving)
                if count := kept_count(candidates, item.options.pruning_ratio) - chosen:
                    rows = groups[index][moving]
                    diverse = select_diverse(rows, relevance(rows, asked), item.options.relevance_weight, count)
                    kept[index, moving[diverse]] = True
                    chosen += count
                self.check_cancelled()
        return kept

    def _mean_embedding(self, text: str) -> np.ndarray | None:
        tokenizer, embed = self.model.tokenizer.text, self.model.engine.embed
        ids = tokenizer.encode(tokenizer.as_typed(text), add_special_tokens=False)
        columns = self.model.vision.modalities.pictures.columns
        return columns.split(embed(ids))[0].mean(0) if embed and len(ids) else None


def _regions(item: PlannedVisual, kept: np.ndarray) -> KeptRegions:
    visual, times = item.visual, [0.0]
    load: Callable[[int], np.ndarray] | None = None
    if isinstance(visual, Video):
        firsts = np.multiply(item.frame_groups, item.depth)
        times, load = visual.times[firsts].tolist(), lambda group: next(visual.read([visual.numbers[firsts[group]]]))
    elif isinstance(visual, Picture):
        load = lambda _: visual.load()  # noqa: E731
    return KeptRegions(visual.name, visual.size, token_boxes(item.plan, visual.size), kept, times, load)
