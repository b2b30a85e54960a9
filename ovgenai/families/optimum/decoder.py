"""A traced decoder of any architecture, and what its config says of it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.registry import LanguageModelSpec
from ovgenai.graphs.ops import named, parameter
from ovgenai.package.manifest import DecoderConfig
from ovgenai.settings import Settings

_INPUTS = {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "beam_idx"}
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")
_UNSTATED_CONTEXT = 2048
"""BLOOM has no table of positions and so states no length. This is the one that it was trained at."""


def read_decoder_config(folder: Path, text: Settings) -> DecoderConfig:
    """A traced graph may count windows and positions in KV cache slots, so a masked token is never as good as gone."""
    with suppress(ModelError):  # a builder knows its architecture's defaults, but not every architecture has one
        return replace(LanguageModelSpec.read(folder).text.decoder_config, skips_masked=False)
    context = next((text.count(key) for key in _CONTEXT_KEYS if key in text), _UNSTATED_CONTEXT)
    vocabulary = text.count("padded_vocab_size" if "padded_vocab_size" in text else "vocab_size")
    scaling, switch = text.section("rope_parameters" if "rope_parameters" in text else "rope_scaling"), None
    if "long_factor" in scaling:
        trained = "original_max_position_embeddings"
        switch = text.count(trained, scaling.count(trained, context))
    return DecoderConfig(context, vocabulary, rope_switch=switch, skips_masked=False)


def adapt_embeddings(graph: ov.Model) -> None:
    named(graph.get_parameters()[0], "input_ids")


def adapt_decoder(graph: ov.Model, subject: str) -> None:
    """`subject` names the decoder in errors."""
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
