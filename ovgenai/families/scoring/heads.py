"""CLM and KEV: a decoder without its output head, and small heads in f32 that score options by its hidden states."""

import math
from pathlib import Path

import openvino as ov
import openvino.opset15 as op

from ovgenai.families.base import ModelSpec, TextFamily
from ovgenai.graphs.blocks import activation, layer_norm, linear
from ovgenai.graphs.ops import Node, build_model, f32, i64, parameter, unsqueeze
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import BACKBONE, DECISION, HEADS, RANKING
from ovgenai.settings import Settings

HEAD_FILES = ("head.pt", "CLM*.pt")
HEAD_SETTINGS = "heads.json"
HEAD_TENSORS = "heads.safetensors"
"""The two files that an export makes of the makers' .pt file."""
HIDDEN = "hidden_states"
_MOST_SCALE = 100.0


class ScorerSpec(ModelSpec):
    """The heads' graph gives `[2, rows, size]`: each row as asking, and as an option. A logit is their product."""

    components = (BACKBONE, HEADS)
    unused_tensors = r"(^|\.)(visual|mtp)\."  # Qwen3.5's other parts

    def __init__(self, folder: Path, text: TextFamily) -> None:
        self._text = text
        self._heads = Settings.read(folder / HEAD_SETTINGS)
        self.decoder_config = text.decoder_config
        self.task = self._heads.choice("task", RANKING, DECISION)
        self._heads.choice("hidden_size", text.hidden_size)
        for key in ("option_isolation", "special_embeddings"):
            self._heads.choice(key, False)

    def graph(self, component: str, weights: Weights) -> ov.Model:
        if component == BACKBONE:
            return self._text.backbone(weights)
        hidden = parameter(HIDDEN, [-1, self._text.hidden_size], "f32")
        parts = self._contrastive(hidden, weights) if self.task == RANKING else self._pointer(hidden, weights)
        return build_model("heads", {"projections": op.concat([unsqueeze(part, 0) for part in parts], 0)}, [hidden])

    def _contrastive(self, hidden: Node, weights: Weights) -> tuple[Node, Node]:
        scale = math.exp(min(self._heads.get("logit_scale", float), math.log(_MOST_SCALE)))
        state, option = (self._projected(_unit(hidden), weights / name) for name in ("state_head", "action_head"))
        return state * f32(scale), option

    def _projected(self, x: Node, weights: Weights) -> Node:
        heads = self._heads
        act = activation(heads, "activation", "gelu")
        size = heads.count("width")
        x = act(linear(x, weights / "inp", size))
        for index in range(heads.count("depth") - 2):
            y = linear(x, weights / "hidden" / index, size)
            y = act(layer_norm(y, weights / "norms" / index, 1e-5) if heads.get("layernorm", bool, False) else y)
            x = x + y if heads.get("residual", bool, False) else y
        return _unit(linear(x, weights / "out", heads.count("projection_dim", 512)))

    def _pointer(self, hidden: Node, weights: Weights) -> tuple[Node, Node]:
        size = self._heads.count("head_dim", 256)
        temperature = self._heads.get("temperature", float, 1.0)
        if temperature <= 0:
            raise self._heads.error("temperature", f"is {temperature}, but must be positive")
        q, k = (linear(hidden, weights / "head" / name, size) for name in "qk")
        return q * f32(1 / (math.sqrt(size) * temperature)), k


def _unit(x: Node) -> Node:
    return x / op.maximum(op.reduce_l2(x, i64([-1]), keep_dims=True), f32(1e-12))
