"""CLIP and SigLIP: two towers that put texts and pictures in one space."""

import math
from abc import abstractmethod
from pathlib import Path
from typing import Any

import openvino as ov
import openvino.opset15 as op
from PIL.Image import Resampling
from tokenizers import Tokenizer

from ovgenai.families.base import ModelSpec
from ovgenai.families.processing.patches import MergedPatches
from ovgenai.families.processing.plans import Plan, Rect, View, ViewPreprocessing
from ovgenai.families.processing.settings import processor_settings, read_size
from ovgenai.graphs import blocks
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.fusion import Preprocessing, fuse_preprocessing
from ovgenai.graphs.ops import (
    Node,
    arange,
    build_model,
    dim,
    f32,
    i64,
    parameter,
    pick,
    reshape,
    shape,
    take,
    unsqueeze,
)
from ovgenai.graphs.rotation import record_norms, rotate_back, rotated
from ovgenai.graphs.vit import CLIP, CLIP_NORMALISATION, SIGLIP, SIGLIP_DEFAULTS, ClipTower, clip_layer, naflex_states
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.package.manifest import EMBEDDING, SOURCE_ENCODER, VISION, DecoderConfig
from ovgenai.settings import Settings

_CLIP_TEXT = {"vocab_size": 49408, "hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 12}
_CLIP_TEXT |= {"num_attention_heads": 8, "max_position_embeddings": 77}
_SIGLIP_TEXT = SIGLIP_DEFAULTS | {"vocab_size": 32000, "max_position_embeddings": 64}
_CLIP_PROCESSOR = {"resample": int(Resampling.BICUBIC), **CLIP_NORMALISATION, "size": 224, "crop_size": 224}
_SIGLIP_PROCESSOR: dict[str, Any] = {"resample": int(Resampling.BICUBIC), "image_mean": 0.5, "image_std": 0.5}
_SIGLIP_PROCESSOR |= {"size": {"height": 224, "width": 224}}


class DualEncoder(ModelSpec):
    """The text's graph gives one row, so every pooling mode leaves it as it is."""

    task = EMBEDDING
    components = (SOURCE_ENCODER, VISION)
    unused_tensors = r"^logit_(scale|bias)$"
    preprocessing: Preprocessing
    has_one_size = True
    """Whether all pictures become tiles of one size, which can share a batch."""

    def __init__(self, folder: Path, text_defaults: dict[str, Any]) -> None:
        self._folder = folder
        self._config = Settings.read(folder / "config.json")
        self._text = text = self._config.section("text_config").with_defaults(text_defaults)
        self._processor = processor_settings(folder, "image")
        self._processor.choice("do_resize", True)
        self.decoder_config = DecoderConfig(text.count("max_position_embeddings"), text.count("vocab_size"))

    def graph(self, component: str, weights: Weights) -> ov.Model:
        if component == VISION:
            return fuse_preprocessing(self._picture_encoder(weights), self.preprocessing)
        ids, attention_mask = inputs = [parameter(name, [-1, -1], "i64") for name in ("input_ids", "attention_mask")]
        return build_model("encoder", {LAST_HIDDEN_STATE: self._text_vector(ids, attention_mask, weights)}, inputs)

    @abstractmethod
    def _picture_encoder(self, weights: Weights) -> ov.Model: ...

    @abstractmethod
    def _text_vector(self, ids: Node, attention_mask: Node, weights: Weights) -> Node: ...

    def _text_states(self, ids: Node, tower: Weights, mask: Node | None) -> Node:
        text = self._text
        size = text.count("hidden_size")
        x = blocks.embedding(ids, tower / "embeddings.token_embedding", text.count("vocab_size"), size)
        positions = tower.array("embeddings.position_embedding.weight", text.count("max_position_embeddings"), size)
        x = x + pick(f32(positions), arange(dim(ids, 1)))
        for index in range(text.count("num_hidden_layers")):
            x = clip_layer(x, tower / "encoder.layers" / index, text, mask)
        return blocks.layer_norm(x, tower / "final_layer_norm", text.get("layer_norm_eps", float))

    def _take_squares(self, kind: str, defaults: dict[str, Any]) -> None:
        processor = self._processor.with_defaults(defaults)
        self._tower = ClipTower(self._config.section("vision_config"), kind)
        self.preprocessing = ViewPreprocessing(processor)
        self._square = Size(self._tower.side, self._tower.side)
        self._resize = read_size(processor, "size")
        crops = processor.get("do_center_crop", bool, kind == CLIP)
        key = "crop_size" if crops else "size"
        if read_size(processor, key) not in (self._square, self._tower.side if crops else None):
            raise processor.error(key, f"is {processor.values[key]}, but the vision tower takes {self._square}")

    def plan(self, size: Size) -> Plan:
        resized = self._resize
        if isinstance(resized, int):
            resized = Size(*(int(resized * side / min(size)) for side in size))
        return Plan((resized,), tuple(View(size, resized, frame=Rect.centred(resized, self._square)).tiles(Size(1, 1))))


class Clip(DualEncoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, _CLIP_TEXT | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5})
        self._take_squares(CLIP, _CLIP_PROCESSOR)
        self._width = self._config.count("projection_dim", 512)

    def _picture_encoder(self, weights: Weights) -> ov.Model:
        pixels = self._tower.pixels()
        [x] = self._tower.hidden_states(pixels, weights / "vision_model", [-1])
        x = blocks.layer_norm(pick(x, 0, axis=1), weights / "vision_model.post_layernorm", self._tower.eps)
        x = blocks.linear(x, (weights / "visual_projection").at_least("f16"), self._width, bias=False)
        return build_model("encoder", {"embeddings": x}, [pixels])

    def _text_vector(self, ids: Node, attention_mask: Node, weights: Weights) -> Node:
        """The state of the end token. Attention is causal, so the padding after it needs no mask."""
        places = arange(dim(ids, 1))
        causal = op.select(op.greater(places, unsqueeze(places, 1)), f32(blocks.MASKED), f32(0))
        x = self._text_states(ids, weights / "text_model", unsqueeze(causal, 0, 1))
        ends = op.reduce_sum(attention_mask, i64([1]), keep_dims=True) - i64(1)
        x = op.gather(x, ends, i64(1), batch_dims=1)
        return blocks.linear(x, (weights / "text_projection").at_least("f16"), self._width, bias=False)


class Siglip(DualEncoder):
    """SigLIP, and the SigLIP 2 models of a fixed size."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, _SIGLIP_TEXT)
        self._vision = self._config.section("vision_config").with_defaults(SIGLIP_DEFAULTS | {"num_patches": 256})
        self._vision.choice("vision_use_head", True)
        self._read_geometry()

    def _read_geometry(self) -> None:
        self._take_squares(SIGLIP, _SIGLIP_PROCESSOR)

    def _picture_encoder(self, weights: Weights) -> ov.Model:
        pixels = self._tower.pixels()
        tower = weights / "vision_model"
        is_rotated = weights.form.kind == "int8"
        [x] = self._tower.hidden_states(pixels, rotated(tower) if is_rotated else tower, [-1])
        x = blocks.layer_norm(rotate_back(x) if is_rotated else x, tower / "post_layernorm", self._tower.eps)
        graph = build_model("encoder", {"embeddings": self._pooled(x, tower / "head")}, [pixels])
        if is_rotated:
            record_norms(graph, tower)
        return graph

    def _pooled(self, x: Node, head: Weights) -> Node:
        """One learned query attends to all the patches."""
        vision = self._vision
        size = vision.count("hidden_size")
        attention = (head / "attention").renamed({"weight": "in_proj_weight", "bias": "in_proj_bias"})
        probe = op.broadcast(f32(head.array("probe", 1, 1, size)), shape(dim(x, 0), 1, size))
        q, k, v = (
            blocks.linear(source, attention, 3 * size, part=range(index * size, (index + 1) * size))
            for index, source in enumerate((probe, x, x))
        )
        y = op.scaled_dot_product_attention(
            *(blocks.split_heads(each, vision.count("num_attention_heads")) for each in (q, k, v))
        )
        y = blocks.linear(blocks.join_heads(y), head / "attention.out_proj", size)
        normed = blocks.layer_norm(y, head / "layernorm", vision.get("layer_norm_eps", float))
        act = blocks.activation(vision, "hidden_act", "gelu_pytorch_tanh")
        y = y + blocks.mlp(normed, head / "mlp.fc1", head / "mlp.fc2", vision.count("intermediate_size"), act)
        return reshape(y, 0, size)

    def _text_vector(self, ids: Node, attention_mask: Node, weights: Weights) -> Node:
        """The model was trained on texts padded to its whole length, with no mask, and reads the last place."""
        length = self.decoder_config.context_length
        pad = i64(self._pad_id())
        ids = op.select(op.equal(attention_mask, i64(0)), pad, ids)
        ids = reshape(op.pad(ids, i64([0, 0]), shape(0, i64([length]) - dim(ids, 1)), "constant", pad), 0, length)
        x = take(self._text_states(ids, weights / "text_model", None), length - 1, length, 1)
        width = self._text.count("projection_size", self._text.count("hidden_size"))
        return blocks.linear(x, (weights / "text_model.head").at_least("f16"), width)

    def _pad_id(self) -> int:
        """The tokenizer's, since released configs leave `pad_token_id` at a default that is another token."""
        settings = Settings.read(self._folder / "tokenizer_config.json")
        token = settings.values.get("pad_token")
        token = token.get("content") if isinstance(token, dict) else token
        path = self._folder / "tokenizer.json"
        found = Tokenizer.from_file(str(path)).token_to_id(token) if token and path.exists() else None
        if found is None:
            raise settings.error("pad_token", "names no token of tokenizer.json")
        return int(found)


class SiglipNaFlex(Siglip):
    """The SigLIP 2 models that keep a picture's shape, within a number of patches."""

    has_one_size = False

    def _read_geometry(self) -> None:
        processor = self._processor.with_defaults(
            {"resample": int(Resampling.BILINEAR), "image_mean": 0.5, "image_std": 0.5}
        )
        self.preprocessing = self._patches = MergedPatches(processor, self._vision.count("patch_size"), 1)

    def plan(self, size: Size) -> Plan:
        """The largest scale that fits, found by the reference's own bisection."""

        def grid(scale: float) -> Size:
            return Size(*(max(1, math.ceil(side * scale / self._patches.patch)) for side in size))

        low, high = 1e-6, 100.0
        while high - low >= 1e-5:
            scale = (low + high) / 2
            fits = math.prod(grid(scale)) <= self._processor.count("max_num_patches", 256)
            low, high = (scale, high) if fits else (low, scale)
        return self._patches.plan(size, grid(low), None)

    def _picture_encoder(self, weights: Weights) -> ov.Model:
        pixels, grid = self._patches.parameters()
        tower = weights / "vision_model"
        x = naflex_states(self._patches.channels_last(pixels), grid, 1, tower, self._vision)
        return build_model("encoder", {"embeddings": self._pooled(x, tower / "head")}, [pixels, grid])
