"""The base classes of model families. Whatever a family does not state exists once, in the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.families.processing.audio import AudioFamily
from ovgenai.families.processing.boxes import BoxFormat
from ovgenai.families.processing.plans import Layout, Plan, Tile
from ovgenai.families.processing.video import VideoFormat
from ovgenai.graphs.columns import PLAIN, Columns
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE, DecoderGraph
from ovgenai.graphs.fusion import Preprocessing
from ovgenai.graphs.ops import Node, build_model
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.package.manifest import GENERATION, DecoderConfig
from ovgenai.settings import Settings

DETAILS = ("auto", "reference", "native", "low")
"""A family plans the last three. `auto` is `reference` for small print and `native` otherwise."""


class ModelSpec(ABC):
    """What a checkpoint is compiled to. It is made from the checkpoint's folder."""

    task = GENERATION
    components: tuple[str, ...]
    decoder_config: DecoderConfig
    unused_tensors = ""
    """A pattern for the names of tensors that checkpoints have and the model never uses."""
    tokenizer_files: tuple[str, ...] = ()
    """Where given, these are copied, and no tokenizer is converted."""
    modes: tuple[str, ...] = ()
    """The ways in which the model can run, each of which may have a LoRA of its own."""

    @abstractmethod
    def graph(self, component: str, weights: Weights) -> ov.Model:
        """Builds a component's graph. `weights` is the checkpoint's root."""


class TextFamily(ABC):
    """A decoder architecture."""

    hidden_size: int
    vocab_size: int
    context_length: int
    windows: list[int | None]
    """Each layer's sliding window."""
    rope_switch: int | None = None
    """The length past which LongRoPE changes its frequencies."""
    is_recurrent = False
    """Whether some layers keep a state of fixed size in place of a KV cache."""
    is_two_way = False
    """Whether each token sees the later ones too, which makes it an embedder."""
    unused_tensors = ""
    """A pattern for the tensors that the model never uses, as in `ModelSpec`."""

    @property
    def decoder_config(self) -> DecoderConfig:
        return DecoderConfig(
            self.context_length, self.vocab_size, self.windows, self.rope_switch, can_truncate=not self.is_recurrent
        )

    @abstractmethod
    def embed(self, weights: Weights, ids: Node) -> Node:
        """Token embeddings, as the decoder takes them in `inputs_embeds`. `weights` is the checkpoint's root."""

    def decoder(self, weights: Weights, *, takes_ids: bool, columns: Columns = PLAIN) -> ov.Model:
        """The stateful decoder, with logits for every position."""
        graph, hidden = self._stack(weights, takes_ids=takes_ids, columns=columns)
        return graph.finish(self._logits(weights, hidden))

    def backbone(self, weights: Weights, head: Callable[[Node], Node] = lambda x: x) -> ov.Model:
        """The same from token ids, with `head` in place of its own."""
        graph, hidden = self._stack(weights, takes_ids=True, columns=PLAIN)
        return build_model("backbone", {LAST_HIDDEN_STATE: head(hidden)}, graph.inputs, graph.sinks)

    @abstractmethod
    def _stack(self, weights: Weights, *, takes_ids: bool, columns: Columns) -> tuple[DecoderGraph, Node]:
        """Builds all the layers, and returns the graph with its last hidden state."""

    @abstractmethod
    def _logits(self, weights: Weights, x: Node) -> Node: ...


TextFamilyFactory: TypeAlias = Callable[[Settings], TextFamily]


class VisionFamily(ABC):
    """A vision tower with its geometry. Its decoder is one of the text families."""

    placeholder: str
    """What the chat template writes for a picture, and what tags one in a prompt. `{}` is its number, from 1."""
    placeholder_repeats = 1
    """How many times over the template writes the placeholder."""
    template_takes_parts = True
    """Whether the chat template takes a list of parts. Otherwise a message's content is one string."""
    media_end_lines = True
    """Whether media end a line, where a message's content is one string."""
    template = ""
    """The chat template, where released checkpoints have none."""
    stop_tokens: tuple[str, ...] = ()
    """Special tokens that end an answer, where released configs leave them out."""
    stop_strings: tuple[str, ...] = ()
    """What ends an answer, where no token does."""
    modes: tuple[str, ...] = ()
    """The ways in which the model can run. A checkpoint may bring a LoRA for each."""
    boxes: BoxFormat | None = None
    """How the model's answers locate things."""
    columns = PLAIN
    unused_tensors = ""
    """A pattern for the tensors that the model never uses, as in `ModelSpec`."""

    preprocessing: Preprocessing
    text_config: Settings

    @abstractmethod
    def __init__(self, config: Settings, processor: Settings) -> None: ...

    @abstractmethod
    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        """The vision encoder's graph, from the reference processor's `pixel_values` to `embeddings`, `[tokens,
        columns.width(hidden_size)]`.

        Any marks that plans use follow the tokens.
        """

    @abstractmethod
    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        """The plan for `detail`, shrunk to `budget` tokens. Where none fits, the cheapest."""

    @abstractmethod
    def layout(self, plan: Plan) -> Layout: ...

    def label(self, number: int) -> str:
        """The text that goes before the layout of a conversation's picture, counted from 0."""
        return ""

    def pan_and_scan(self, size: Size, budget: int | None) -> Plan:
        raise InputError("pan_and_scan is for Gemma 3, and this model has none. Leave it out.")

    def positions(self, tiles: list[Tile]) -> np.ndarray:
        """The positions `[axes, tokens]` for tiles with no text between them, from 0.

        What follows starts after the largest.
        """
        return np.arange(sum(tile.tokens for tile in tiles))[None]

    def video_format(self, processor: Settings) -> VideoFormat:
        """How the model takes video. `processor` holds the settings of the checkpoint's video processor."""
        return VideoFormat(self)

    def audio(self, processor: Settings) -> AudioFamily | None:
        """The audio input of a model that has one. `processor` holds the settings of its feature extractor."""
        return None

    def mode(self, *, has_images: bool, has_audio: bool) -> str | None:
        """The one of `modes`, if any, for a prompt that has pictures or audio."""
        return None
