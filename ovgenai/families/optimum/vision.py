"""Traced vision towers as encoders like the built ones. What optimum-intel computes on the host moves into the graph.

The geometry is the family's own, so these functions read the protected members of its class.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import ModelError
from ovgenai.families.base import VisionFamily
from ovgenai.families.multimodal.idefics3 import Idefics3, position_ids
from ovgenai.families.multimodal.qwen2_vl import Qwen2VL
from ovgenai.graphs.blocks import split_heads
from ovgenai.graphs.fusion import PIXEL_VALUES
from ovgenai.graphs.ops import Node, arange, build_model, dim, f32, i64, parameter, reshape, shape, unsqueeze, width
from ovgenai.graphs.rope import base_frequencies
from ovgenai.graphs.surgery import parameters_of, rewire
from ovgenai.graphs.vit import merge_order_places

Attend: TypeAlias = Callable[[Node, Node, Node], Node]
"""Queries, keys and values to the result, all `[batch, heads, patches, size]`."""


@dataclass(frozen=True)
class Tower:
    parts: tuple[str, ...]
    join: Callable[[Any, Sequence[ov.Model]], Node]
    """The family and the graphs of `parts`, to the embeddings."""

    def encoder(self, family: VisionFamily, graphs: Sequence[ov.Model], origin: str) -> ov.Model:
        def unknown(cause: str) -> ModelError:
            return ModelError(
                f"The vision encoder of {origin} is not of the form that optimum-intel 2.2 writes: {cause}. "
                "Run `ovgenai export` on the original checkpoint instead."
            )

        try:
            rows = self.join(family, graphs)
            inputs = parameters_of([rows])
            names = {node.get_friendly_name() for node in inputs}
            if extra := names - set(family.preprocessing.encoder_input_names):
                raise unknown(f"it needs the input {min(extra)!r}")
            encoder = build_model("encoder", {"embeddings": rows}, inputs)
            encoder.validate_nodes_and_infer_types()
        except RuntimeError as error:
            raise unknown("its inputs do not fit config.json and the image processor's settings") from error
        return encoder


def _idefics3(family: Idefics3, graphs: Sequence[ov.Model]) -> Node:
    (tower,), vision, side, patches = graphs, family._vision, family._side, family._patches
    pixels = parameter(PIXEL_VALUES, [-1, 3, side, side], "f32")
    _replace_attention(tower, "patch_attention_mask", op.scaled_dot_product_attention)  # a tile has no padding
    places = i64(position_ids(patches, vision.count("image_size") // vision.count("patch_size"))[None])
    whole = op.broadcast(op.constant(np.array(True)), shape(dim(pixels, 0), patches, patches))
    rows = _call(tower, {PIXEL_VALUES: pixels, "patch_attention_mask": whole, "patch_position_ids": places})
    return reshape(rows, -1, width(rows))


def _qwen_vl(family: Qwen2VL, graphs: Sequence[ov.Model]) -> Node:
    (embedder, merger), patches = graphs, family._patches
    pixels, grid = patches.parameters()
    frequencies = f32(base_frequencies(width(merger.input("rotary_pos_emb").get_node()), 10000.0))
    angles = [unsqueeze(op.convert(axis, "f32"), 1) * frequencies for axis in merge_order_places(grid, patches.merge)]
    inputs = {"hidden_states": _call(embedder, {"hidden_states": pixels}), "rotary_pos_emb": op.concat(angles, 1)}
    _replace_attention(merger, "attention_mask", op.scaled_dot_product_attention)  # a call sees one picture
    if windows := next(iter(family._windows(grid).values()), None):
        heads = family._vision.count("num_heads")
        _replace_attention(merger, "window_attention_mask", lambda *qkv: split_heads(windows.attend(*qkv), heads))
    # `Windows` gathers its own members, so the patches keep their order.
    inputs["window_index"] = arange(dim(pixels, 0) / i64([patches.merge**2]))
    return _call(merger, inputs)


def _replace_attention(graph: ov.Model, mask: str, attend: Attend) -> None:
    """Put `attend` in the place of each attention that the input `mask` masks. These towers use the default scale."""
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "ScaledDotProductAttention" or node.get_input_size() < 4:
            continue
        if any(mask in source.output(0).get_names() for source in parameters_of([node.input_value(3).get_node()])):
            flat = len(node.get_output_partial_shape(0)) == 3
            y = attend(*(unsqueeze(x, 0) if flat else x for x in node.input_values()[:3]))
            rewire(node.output(0), op.squeeze(y, i64([0])) if flat else y)


def _call(graph: ov.Model, inputs: Mapping[str, Node]) -> Node:
    """The output of `graph`, which is used up, with those of `inputs` that it has."""
    for port in graph.inputs:
        for name in port.get_names() & inputs.keys():
            kind, source = port.get_element_type(), inputs[name]
            rewire(port, source if source.get_output_element_type(0) == kind else op.convert(source, kind))
    return graph.get_results()[0].input_value(0).get_node()


_IDEFICS3 = Tower(("vision_embeddings_model",), _idefics3)
_QWEN_VL = Tower(("vision_embeddings_model", "vision_embeddings_merger_model"), _qwen_vl)
TOWERS = {"idefics3": _IDEFICS3, "smolvlm": _IDEFICS3, "qwen2_vl": _QWEN_VL, "qwen2_5_vl": _QWEN_VL}
