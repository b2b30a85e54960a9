"""The engine's prompt: chunks of text and media, with a prefix cache key and a position for every token."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from blake3 import blake3


@dataclass(frozen=True)
class TextChunk:
    ids: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def keys(self) -> np.ndarray:
        return self.ids

    @property
    def positions(self) -> np.ndarray:
        return np.arange(len(self))[None]

    @property
    def advance(self) -> int:
        return len(self)


@dataclass(frozen=True)
class MediaChunk:
    rows: np.ndarray
    """`[tokens, hidden]`"""
    positions: np.ndarray
    """`[axes, tokens]`, counted from the chunk's start."""
    advance: int
    """Where the next chunk starts."""
    is_whole: bool = False
    """Whether its rows attend to each other bidirectionally, so that prefill may not split it."""
    is_visual: bool = True

    def __len__(self) -> int:
        return len(self.rows)

    def pruned(self, kept: np.ndarray) -> "MediaChunk":
        """The rows that stay keep their positions, and so does all that follows."""
        return self if kept.all() else replace(self, rows=self.rows[kept], positions=self.positions[:, kept])

    @property
    def keys(self) -> np.ndarray:
        """Negative, so never a token id. Drawn from a hash of the content, which covers all that shaped it."""
        content = blake3(self.rows.tobytes())
        content.update(self.positions.tobytes() + str(self.advance).encode())
        return np.frombuffer(content.digest(8 * len(self)), np.int64) | np.iinfo(np.int64).min


class Prompt:
    def __init__(self, chunks: Sequence[TextChunk | MediaChunk], axes: int = 1, header: int = 1) -> None:
        """The last `header` tokens open the answer, and the next turn may write them otherwise."""
        self.keys = np.concatenate([chunk.keys for chunk in chunks])
        """Two prompts that start with the same keys start with the same KV cache."""
        self.positions = np.empty((axes, len(self.keys)), np.int64)
        self.next_position = 0
        """The first generated token's. M-RoPE's delta is this less the prompt's length."""
        self._media: list[tuple[int, MediaChunk]] = []
        offset = 0
        for chunk in chunks:
            self.positions[:, offset : offset + len(chunk)] = self.next_position + chunk.positions
            if isinstance(chunk, MediaChunk):
                self._media.append((offset, chunk))
            offset += len(chunk)
            self.next_position += chunk.advance
        self.branch_points = {len(self) - header, *(start + len(chunk) for start, chunk in self._media[-1:])}
        """Where a later prompt is likely to part from this one: in the next turn, or with another question."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def visual_tokens(self) -> int:
        return sum(len(chunk) for _, chunk in self._media if chunk.is_visual)

    def next_break(self, place: int) -> int:
        """The first place from `place` on at which prefill may pause."""
        ends = (start + len(chunk) for start, chunk in self._media if chunk.is_whole and start < place)
        return max([place, *ends])

    def merge(self, embeddings: np.ndarray, start: int) -> None:
        """Write the media's rows over `embeddings`, which stand for the tokens from `start` on."""
        for offset, chunk in self._media:
            first, last = max(start, offset), min(start + len(embeddings), offset + len(chunk))
            if first < last:
                embeddings[first - start : last - start] = chunk.rows[first - offset : last - offset]
