"""LLaVA 1.5: one square of the picture through CLIP or SigLIP, whose hidden states an MLP turns into tokens."""

import openvino as ov
import openvino.opset15 as op
from PIL.Image import Resampling

from ovgenai.families.base import VisionFamily
from ovgenai.families.processing.plans import Layout, Plan, Rect, View, ViewPreprocessing, mark, run_of
from ovgenai.families.processing.settings import read_size
from ovgenai.graphs.blocks import activation, linear
from ovgenai.graphs.fusion import per_channel
from ovgenai.graphs.ops import END, Node, build_model, reshape, take
from ovgenai.graphs.vit import CLIP, CLIP_NORMALISATION, SIGLIP, TOWERS, ClipTower
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings

_CLIP_PROCESSOR = {
    "resample": int(Resampling.BICUBIC),
    **CLIP_NORMALISATION,
    "size": 224,
    "crop_size": 224,
    "do_center_crop": True,
}
_SIGLIP_PROCESSOR = {"image_mean": 0.5, "image_std": 0.5, "size": {"height": 224, "width": 224}}


def projector(x: Node, weights: Weights, config: Settings, hidden_size: int) -> Node:
    """Projects a tower's states to the decoder's width. `weights` is the checkpoint's root."""
    layers = weights.find("multi_modal_projector", "model.multi_modal_projector", holding="linear_1.weight")
    act = activation(config, "projector_hidden_act", "gelu")
    bias = config.get("multimodal_projector_bias", bool, True)
    x = act(linear(x, layers / "linear_1", hidden_size, bias=bias))
    return linear(x, layers / "linear_2", hidden_size, bias=bias)


class Llava(VisionFamily):
    placeholder = "<image>"
    processor_types: tuple[str, ...] = ("CLIPImageProcessor", "LlavaImageProcessor", "SiglipImageProcessor")

    def __init__(self, config: Settings, processor: Settings) -> None:
        self._config = config
        self.text_config = config.section("text_config").with_defaults({"model_type": "llama"})
        self._tower = tower = ClipTower(config.section("vision_config"), CLIP, SIGLIP)
        self._square = Size(tower.side, tower.side)
        self._grid = Size(tower.patches, tower.patches)
        self._layers = _feature_layers(config, tower.depth)
        self._drops_first = config.choice("vision_feature_select_strategy", "default", "full") == "default"
        self.unused_tensors = tower.unused_tensors(self._layers)
        self._read_processor(processor)

    def _read_processor(self, processor: Settings) -> None:
        names = [name + suffix for name in self.processor_types for suffix in ("", "Fast")]
        kind = processor.choice("image_processor_type", *names).removesuffix("Fast")
        is_siglip = kind == "SiglipImageProcessor"
        processor = processor.with_defaults(_CLIP_PROCESSOR | (_SIGLIP_PROCESSOR if is_siglip else {}))
        processor.choice("do_resize", True)
        self._pads = kind == "LlavaImageProcessor" and processor.get("do_pad", bool, False)
        red, green, blue = (int(255 * mean) if self._pads else 0 for mean in per_channel(processor, "image_mean"))
        self.preprocessing = ViewPreprocessing(processor, (red, green, blue))
        self._resize = size = read_size(processor, "size")
        crops = not is_siglip and processor.get("do_center_crop", bool)
        key, last = ("crop_size", read_size(processor, "crop_size")) if crops else ("size", size)
        if last != self._square and not (last == self._tower.side and (crops or self._pads)):
            raise processor.error(key, f"is {processor.values[key]}, but the vision tower takes {self._square}")

    def encoder(self, weights: Weights, hidden_size: int) -> ov.Model:
        pixels = self._tower.pixels()
        states = self._tower.hidden_states(pixels, self._tower_weights(weights), self._layers)
        x = op.concat(states, -1) if len(states) > 1 else states[0]
        if self._tower.has_class_token:
            # Where the class token is kept, it is a mark: it has no place in the picture.
            patches = take(x, 1, END, 1)
            x = patches if self._drops_first else op.concat([patches, take(x, 0, 1, 1)], 1)
        rows = reshape(self._project(x, weights, hidden_size), -1, hidden_size)
        return build_model("encoder", {"embeddings": self._with_marks(rows, weights)}, [pixels])

    def _tower_weights(self, weights: Weights) -> Weights:
        return weights.find(*TOWERS, holding="embeddings.patch_embedding.weight")

    def _project(self, x: Node, weights: Weights, hidden_size: int) -> Node:
        return projector(x, weights, self._config, hidden_size)

    def _with_marks(self, rows: Node, weights: Weights) -> Node:
        return rows

    def plan(self, size: Size, detail: str, budget: int | None = None) -> Plan:
        source = Rect.centred(size, Size(max(size), max(size))) if self._pads else Rect(0, 0, *size)
        resized = self._resize
        if isinstance(resized, int):
            resized = Size(*(int(resized * side / min(source.size)) for side in source.size))
        (tile,) = View(size, resized, source, Rect.centred(resized, self._square)).tiles(self._grid)
        if self._drops_first == self._tower.has_class_token:
            return Plan((resized,), (tile,))
        order = range(1, tile.tokens) if self._drops_first else [mark(0), *range(tile.tokens)]
        return Plan((resized,), (tile,), tuple(order))

    def layout(self, plan: Plan) -> Layout:
        return [run_of(plan.tokens)]


def _feature_layers(config: Settings, depth: int) -> list[int]:
    value = config.values["vision_feature_layer"] if "vision_feature_layer" in config else -2
    layers = value if isinstance(value, list) else [value]
    if not layers or not all(type(layer) is int and -depth - 1 <= layer <= depth for layer in layers):
        raise config.error("vision_feature_layer", f"is {value!r}, but the vision tower has {depth} layers")
    return layers
