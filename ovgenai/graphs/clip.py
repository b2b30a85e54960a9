"""The CLIP and SigLIP vision towers, on square tiles."""

from collections.abc import Sequence
from typing import Any

import openvino.opset15 as op

from ovgenai.graphs.blocks import layer_norm
from ovgenai.graphs.fusion import PIXEL_VALUES
from ovgenai.graphs.ops import Node, dim, f32, parameter, shape
from ovgenai.graphs.vit import clip_layer, embed_patches
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

CLIP, SIGLIP = "clip_vision_model", "siglip_vision_model"
_SHARED = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
SIGLIP_DEFAULTS = _SHARED | {"image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6}
_DEFAULTS: dict[str, dict[str, Any]] = {
    CLIP: _SHARED | {"image_size": 224, "patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    SIGLIP: SIGLIP_DEFAULTS,
}
TOWERS = ("vision_tower.vision_model", "model.vision_tower.vision_model", "model.vision_tower", "vision_tower")
"""Where releases of transformers save a tower."""
CLIP_NORMALISATION = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


class ClipTower:
    def __init__(self, config: Settings, *kinds: str) -> None:
        """`kinds` are the model types that the family may have; the first is the default."""
        kind = config.choice("model_type", *kinds)
        config.choice("num_channels", 3)
        self.config = config = config.with_defaults(_DEFAULTS[kind])
        self.has_class_token, self.side = kind == CLIP, config.count("image_size")
        self.patches = self.side // config.count("patch_size")
        """Along a side."""
        self.depth, self.eps = config.count("num_hidden_layers"), config.get("layer_norm_eps", float)

    def pixels(self) -> Node:
        return parameter(PIXEL_VALUES, [-1, 3, self.side, self.side], "f32")

    def hidden_states(self, pixels: Node, weights: Weights, wanted: Sequence[int]) -> list[Node]:
        """As transformers counts them: 0 is the embeddings and -1 the last layer. Later layers are not built."""
        states = [self._embed(pixels, weights)]
        for index in range(self._needed(wanted)):
            states.append(clip_layer(states[-1], weights / "encoder.layers" / index, self.config))
        return [states[index % (self.depth + 1)] for index in wanted]

    def last_hidden_state(self, pixels: Node, weights: Weights) -> Node:
        """SigLIP's, which is normed."""
        return layer_norm(self.hidden_states(pixels, weights, [-1])[0], weights / "post_layernorm", self.eps)

    def unused_tensors(self, wanted: Sequence[int] = (-1,)) -> str:
        """A pattern for those that come after the `wanted` hidden states."""
        layers = [rf"encoder\.layers\.{index}" for index in range(self._needed(wanted), self.depth)]
        return rf"(vision_model|vision_tower|vit)\.({'|'.join(['post_layernorm', 'head', *layers])})\."

    def _needed(self, wanted: Sequence[int]) -> int:
        return max(index % (self.depth + 1) for index in wanted)

    def _embed(self, pixels: Node, tower: Weights) -> Node:
        hidden, patch, weights = self.config.count("hidden_size"), self.config.count("patch_size"), tower / "embeddings"
        x = embed_patches(pixels, weights / "patch_embedding", self.side, patch, hidden, bias=not self.has_class_token)
        if self.has_class_token:
            first = op.broadcast(f32(weights.array("class_embedding", hidden)), shape(dim(x, 0), 1, hidden))
            x = op.concat([first, x], 1)
        x = x + f32(weights.array("position_embedding.weight", self.patches**2 + self.has_class_token, hidden)[None])
        return layer_norm(x, tower / "pre_layrnorm", self.eps) if self.has_class_token else x  # sic
