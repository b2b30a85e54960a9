"""Extra columns of `inputs_embeds`: what a media row brings to the decoder besides its embedding."""

from dataclasses import dataclass

import numpy as np

EXTRA_COLUMNS = "extra_columns"


@dataclass(frozen=True)
class Columns:
    """Further columns of `inputs_embeds`, zero for text. A further input would not pass the NPU's compiler."""

    deep_layers: int = 0
    """DeepStack: a hidden state's width for each of so many first layers, which is added to that layer's output."""
    two_way: bool = False
    """One last column, which is 1 for rows that see all the others of their run, later ones too."""
    longest_run: int = 0
    """The most rows in such a run."""
    is_two_way_local: bool = False
    """Whether only the layers with a sliding window look both ways."""
    per_layer: int = 0
    """The width of all the per-layer embeddings, which text has too. They do not go with DeepStack."""

    def width(self, hidden: int) -> int:
        return hidden * (1 + self.deep_layers) + self.per_layer + self.two_way

    def is_two_way(self, window: int | None) -> bool:
        """Whether pictures are seen both ways in a layer with this window."""
        return self.two_way and (window is not None or not self.is_two_way_local)

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """The embeddings, and the further columns."""
        return np.split(rows, [(rows.shape[-1] - self.per_layer - self.two_way) // (1 + self.deep_layers)], -1)


PLAIN = Columns()
