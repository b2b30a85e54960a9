"""Gives the graphs that optimum-intel traces the interface of a package's: decoders, encoders, towers and Whisper.

What optimum-intel computes on the host for a vision tower moves into the graph. The geometry is the family's own, so
those functions read the protected members of its class.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset15 as op

from ovgenai.errors import ModelError
from ovgenai.families.base import VisionFamily
from ovgenai.families.multimodal.idefics3 import Idefics3, position_ids
from ovgenai.families.multimodal.qwen2_vl import Qwen2VL
from ovgenai.families.registry import LanguageModelSpec, read_spec, read_vision_family
from ovgenai.families.scoring.pooling import dense_files
from ovgenai.families.speech.whisper import Whisper
from ovgenai.graphs.blocks import split_heads
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.fusion import PIXEL_VALUES, fuse_preprocessing
from ovgenai.graphs.ops import (
    Node,
    arange,
    build_model,
    dim,
    f32,
    i64,
    named,
    parameter,
    pick,
    reshape,
    shape,
    unsqueeze,
    width,
)
from ovgenai.graphs.rope import base_frequencies, scaling_key
from ovgenai.graphs.surgery import parameters_of, rewire
from ovgenai.graphs.vit import merge_order_places
from ovgenai.package.manifest import (
    DECODER,
    EMBEDDINGS,
    GENERATION,
    RERANKING,
    SOURCE_ENCODER,
    TEXT_DECODER,
    TRANSCRIPTION,
    VISION,
    DecoderConfig,
)
from ovgenai.settings import Settings

_INPUTS = {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "beam_idx"}
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
_UNSTATED_CONTEXT = 2048
"""The context of a model that states none.

BLOOM has no table of positions and so states no length. This is the one that it was trained at.
"""


def read_decoder_config(folder: Path, text: Settings) -> DecoderConfig:
    """A traced graph may count windows and positions in KV cache slots, so a masked token is never as good as gone."""
    with suppress(ModelError):  # a builder knows its architecture's defaults, but not every architecture has one
        return replace(LanguageModelSpec.read(folder).text.decoder_config, skips_masked=False)
    context = next((text.count(key) for key in _CONTEXT_KEYS if key in text), _UNSTATED_CONTEXT)
    vocabulary = text.count("padded_vocab_size" if "padded_vocab_size" in text else "vocab_size")
    scaling = text.section(scaling_key(text))
    switch = None
    if "long_factor" in scaling:
        trained = "original_max_position_embeddings"
        switch = text.count(trained, scaling.count(trained, context))
    return DecoderConfig(context, vocabulary, rope_switch=switch, skips_masked=False)


def adapt_embeddings(graph: ov.Model) -> None:
    named(graph.get_parameters()[0], "input_ids")


def adapt_decoder(graph: ov.Model, subject: str) -> None:
    """Gives a traced decoder the interface of a package's. `subject` names the decoder in errors."""
    _check(graph, subject)
    if not any("position_ids" in port.get_names() for port in graph.inputs):
        graph.add_parameters([parameter("position_ids", [-1, -1], "i64")])
    for result in graph.get_results()[: graph.get_result_index(graph.output("logits"))]:
        graph.remove_result(result)
        graph.add_results([result])


def _check(graph: ov.Model, subject: str) -> None:
    if not any("logits" in port.get_names() for port in graph.outputs):
        raise ModelError(f"{subject} gives no logits. Export it with --task text-generation-with-past.")
    states = [variable.get_info().data_shape for variable in graph.get_variables()]
    if not states:
        raise ModelError(
            f"{subject} is stateless: it keeps no key-value cache. Export it with --task text-generation-with-past "
            "(image-text-to-text for a model that sees) and without --disable-stateful, or give its checkpoint."
        )
    # The engine drops tokens by cutting axis 2 of every state.
    if odd := [shape for shape in states if shape.rank.is_dynamic or len(shape) != 4 or shape[2].is_static]:
        raise ModelError(
            f"{subject} has a state of the shape {odd[0]}, as recurrent layers do. A traced decoder may have only "
            "key-value caches, [batch, heads, tokens, size]. For Qwen3.5 or LFM2, give the checkpoint itself."
        )
    if extra := [port.any_name for port in graph.inputs if not port.get_names() & _INPUTS]:
        raise ModelError(f"{subject} takes the input {extra[0]!r}, which ovgenai cannot supply. Use another model.")


class TracedEncoder:
    def __init__(self, folder: Path, family: str) -> None:
        self._folder = folder
        self.family = family
        if dense_files(folder):
            raise ModelError(f"{folder} has a Dense module, which its graph may lack. Give the checkpoint itself.")
        spec = read_spec(folder)
        self.task = spec.task
        self.decoder_config = spec.decoder_config
        self.parts = {SOURCE_ENCODER: (TEXT_DECODER,)}
        """optimum-intel gives any model of one graph the same file name."""

    def graph(self, component: str, read: Callable[[str], ov.Model]) -> ov.Model:
        graph = read(TEXT_DECODER)
        is_reranker = self.task == RERANKING
        wanted = {"logits"} if is_reranker else {LAST_HIDDEN_STATE, "token_embeddings"}
        found = [port.get_node().input_value(0) for port in graph.outputs if port.get_names() & wanted]
        if not found:
            task = "text-classification" if is_reranker else "feature-extraction"
            raise ModelError(f"The graph in {self._folder} gives no {min(wanted)}. Export it with --task {task}.")
        output = unsqueeze(found[0], 1) if is_reranker else found[0]
        return build_model("encoder", {min(wanted): output}, graph.get_parameters())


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
                f"The vision encoder of {origin} is not of the form that optimum-intel writes: {cause}. "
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
    (tower,) = graphs
    vision = family._vision
    side = family._side
    patches = family._patches
    pixels = parameter(PIXEL_VALUES, [-1, 3, side, side], "f32")
    _replace_attention(tower, "patch_attention_mask", op.scaled_dot_product_attention)  # a tile has no padding
    places = i64(position_ids(patches, vision.count("image_size") // vision.count("patch_size"))[None])
    whole = op.broadcast(op.constant(np.array(True)), shape(dim(pixels, 0), patches, patches))
    rows = _call(tower, {PIXEL_VALUES: pixels, "patch_attention_mask": whole, "patch_position_ids": places})
    return reshape(rows, -1, width(rows))


def _qwen_vl(family: Qwen2VL, graphs: Sequence[ov.Model]) -> Node:
    (embedder, merger) = graphs
    patches = family._patches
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
            kind = port.get_element_type()
            source = inputs[name]
            rewire(port, source if source.get_output_element_type(0) == kind else op.convert(source, kind))
    return graph.get_results()[0].input_value(0).get_node()


_IDEFICS3 = Tower(("vision_embeddings_model",), _idefics3)
_QWEN_VL = Tower(("vision_embeddings_model", "vision_embeddings_merger_model"), _qwen_vl)
TOWERS = {"idefics3": _IDEFICS3, "smolvlm": _IDEFICS3, "qwen2_vl": _QWEN_VL, "qwen2_5_vl": _QWEN_VL}


class TracedWhisper:
    family = "whisper"
    task = TRANSCRIPTION

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._whisper = Whisper(folder)
        self.decoder_config = self._whisper.decoder_config
        self.parts = {name: (name,) for name in Whisper.components}

    def graph(self, component: str, read: Callable[[str], ov.Model]) -> ov.Model:
        graph = read(component)
        if component == SOURCE_ENCODER:
            return self._whisper.with_front_end(graph)
        if not graph.get_variables():
            raise ModelError(
                f"The decoder of {self._folder} is stateless: it keeps no key-value cache. Export it again with "
                "--task automatic-speech-recognition-with-past and without --disable-stateful, or give its checkpoint."
            )
        for port in graph.inputs:
            if "cache_position" in port.get_names():
                positions = parameter("position_ids", [-1, -1], "i64")
                rewire(port, pick(positions, 0))
                graph.remove_parameter(port.get_node())
                graph.add_parameters([positions])
        return graph


_OTHER_TOWERS = ("vision_config", "audio_config", "text_config", "thinker_config", "visual", "img_processor")


def is_decoder_only(config: Settings) -> bool:
    return not config.get("is_encoder_decoder", bool, False) and not any(key in config for key in _OTHER_TOWERS)


class TracedModel:
    task = GENERATION

    def __init__(self, folder: Path) -> None:
        """`folder` has the settings of a text model, or of a family in `TOWERS`."""
        self._folder = folder
        config = Settings.read(folder / "config.json")
        self.family = config.get("model_type", str)
        self._vision = read_vision_family(folder)
        self.decoder_config = read_decoder_config(folder, self._vision.text_config if self._vision else config)
        self.parts: dict[str, tuple[str, ...]] = {TEXT_DECODER: (TEXT_DECODER,)}
        """The names of optimum-intel's graphs, by component."""
        if self._vision:
            self.parts = {VISION: TOWERS[self.family].parts, EMBEDDINGS: (EMBEDDINGS,), DECODER: (DECODER,)}

    def graph(self, component: str, read: Callable[[str], ov.Model]) -> ov.Model:
        """A component's graph. `read` gives one of optimum-intel's graphs by name."""
        graphs = [read(part) for part in self.parts[component]]
        if self._vision and component == VISION:
            encoder = TOWERS[self.family].encoder(self._vision, graphs, str(self._folder))
            return fuse_preprocessing(encoder, self._vision.preprocessing)
        if component == EMBEDDINGS:
            adapt_embeddings(graphs[0])
        else:
            adapt_decoder(graphs[0], f"The {self.family} decoder of {self._folder}")
        return graphs[0]
