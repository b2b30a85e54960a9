"""The NPU plugin's pipeline for language models (NPUW), which turns a stateful decoder into two static graphs."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import openvino as ov

from ovgenai.errors import InputError, check_count
from ovgenai.graphs.columns import Columns
from ovgenai.package.manifest import GENERATION, DecoderConfig

MAX_PROMPT = "NPUW_LLM_MAX_PROMPT_LEN"
MIN_RESPONSE = "NPUW_LLM_MIN_RESPONSE_LEN"
_CONFIGS = ("PREFILL_CONFIG", "GENERATE_CONFIG", "SHARED_HEAD_CONFIG")
SHORT_NAMES = {
    name: f"NPUW_LLM_{name}"
    for name in ("MAX_PROMPT_LEN", "MIN_RESPONSE_LEN", "PREFILL_HINT", "GENERATE_HINT", *_CONFIGS)
} | {f"++{name}": f"++NPUW_LLM_{name}" for name in _CONFIGS}
"""What openvino.genai calls the plugin's properties."""

ADVICE = "(The NPU works best with --weights int4 --symmetric and a --group-size of -1 or a multiple of 64.)"
_PREFILL = "NPUW_LLM_PREFILL_HINT"
_ATTENTION = ("NPUW_LLM_PREFILL_ATTENTION_HINT", "NPUW_LLM_GENERATE_ATTENTION_HINT")
_DECODER_INPUTS = {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "beam_idx"}


EXPORT_OPTIONS = {"weights": "int4", "symmetric": True}
"""How a checkpoint is exported for the NPU, unless the user chooses its weights."""
_LENGTH_STEP = 1024
_MOST_LENGTH = 8192


def is_asked_for(device: object, overlay: object = None) -> bool:
    """Whether a pipeline's decoder goes to the NPU by its device, or by an overlay that is given as a dict."""
    chosen = overlay.get("decoder", device) if isinstance(overlay, Mapping) else device
    name = chosen.get("device", device) if isinstance(chosen, Mapping) else chosen
    return str(name).strip().upper().partition(".")[0] == "NPU"


def check_model(task: str, config: DecoderConfig | None, modes: Sequence[str] = ()) -> None:
    """Refuses a model whose decoder the NPU cannot run. `modes` are those for which it has a LoRA of its own."""
    if task != GENERATION:
        raise InputError(
            f"The NPU runs only language models, and this is a model for {task}. Use the CPU or a GPU; "
            'the overlay {"encoder": "NPU"} then moves an encoder of fixed size there.'
        )
    if config and not config.can_truncate:
        raise InputError("ovgenai does not run recurrent layers on the NPU. Put the decoder on the CPU or a GPU.")
    if modes:
        raise InputError(
            f"This model switches its {' and '.join(modes)} LoRA for each request, and the NPU takes no further "
            "decoder input to do that with. Put the decoder on the CPU or a GPU."
        )


def lengths_for(prompt_tokens: int, new_tokens: int) -> dict[str, int]:
    """Static lengths that hold one request. They come in steps, since each pair is compiled anew."""
    prompt, answer = (
        min(-(-count // _LENGTH_STEP) * _LENGTH_STEP, _MOST_LENGTH) for count in (prompt_tokens, new_tokens)
    )
    return {"MAX_PROMPT_LEN": prompt, "MIN_RESPONSE_LEN": answer}


def is_npu_property(name: str) -> bool:
    """The plugin does not list these, but refuses those that it does not know."""
    return name in SHORT_NAMES or name.removeprefix("++").startswith(("NPUW_", "NPU_"))


def stand_in(properties: Mapping[str, Any]) -> str | None:
    """The device that runs the NPU's graphs, if `NPUW_DEVICES` leaves the NPU itself out."""
    devices = str(properties.get("NPUW_DEVICES", "NPU"))
    return None if "NPU" in devices else devices.split(",")[0]


def decoder_properties(
    given: Mapping[str, Any], config: DecoderConfig | None, columns: Columns, *, is_last: bool
) -> dict[str, Any]:
    check_model(GENERATION, config)
    properties: dict[str, Any] = {"NPU_USE_NPUW": "YES", "NPUW_LLM": "YES", MAX_PROMPT: 1024, MIN_RESPONSE: 128}
    properties |= {"NPUW_LLM_BATCH_DIM": 0, "NPUW_LLM_SEQ_LEN_DIM": 2}
    properties |= {SHORT_NAMES.get(name, name): value for name, value in given.items()}
    for name in (MAX_PROMPT, MIN_RESPONSE):
        length = properties[name]
        if isinstance(length, str) and length.isdecimal():
            properties[name] = int(length)
        check_count(name.removeprefix("NPUW_LLM_"), properties[name], least=2 if name == MAX_PROMPT else 1)
    if not is_last:  # the next stage needs every position, and there is no output head to set apart
        properties |= {"NPUW_LLM_SHARED_HEAD": "NO", "NPUW_SLICE_OUT": "NO", _PREFILL: "STATIC"}
    for name, fault in _static_hints(config, columns, properties[MAX_PROMPT]).items():
        hint = properties.get(name, "STATIC")
        if hint != "STATIC":
            short = name.removeprefix("NPUW_LLM_") if name == _PREFILL else name
            warnings.warn(f"{short}={hint} would {fault}, so STATIC is used in its place.", stacklevel=2)
        properties[name] = "STATIC"
    return properties


def _static_hints(config: DecoderConfig | None, columns: Columns, longest: int) -> dict[str, str]:
    """The hints that must be STATIC for this decoder, and what any other value would do without an error."""
    hints: dict[str, str] = {}
    if config and (any(config.windows) or not config.windows):  # those of a traced decoder may be unknown
        # The other kinds of attention give one mask to all layers. Prefill in chunks uses such a kind by default.
        hints |= dict.fromkeys(_ATTENTION, "risk wrong masks for layers with a sliding window")
    if columns.two_way:
        hints[_PREFILL] = "feed the prompt in chunks, and hide the end of a picture from its start"
    elif config and config.rope_switch is not None and config.rope_switch < longest:
        hints[_PREFILL] = "feed the prompt in chunks, and give the first ones LongRoPE's short frequencies"
    return hints


def prepare_decoder(stage: ov.Model) -> None:
    if further := [port.any_name for port in stage.inputs if not port.get_names() & _DECODER_INPUTS]:
        raise InputError(
            f"The NPU takes no further decoder input such as {further[0]!r}, so it cannot switch adapters. "
            "Merge the adapter at export (--adapter), or put the decoder on the CPU or a GPU."
        )
    stage.output(0).get_tensor().add_names({"logits"})  # the pipeline finds its result by this name


def make_static(graph: ov.Model, component: str) -> None:
    """Fixes the shapes of a component other than the decoder, which gets one item a call."""
    shapes = {index: port.get_partial_shape() for index, port in enumerate(graph.inputs)}
    if any(length.is_dynamic for shape in shapes.values() for length in list(shape)[1:]):
        raise InputError(
            f"The NPU needs fixed sizes, and this model's {component} has none. Put it on the CPU or a GPU."
        )
    graph.reshape({i: ov.PartialShape([1, *list(shape)[1:]]) for i, shape in shapes.items() if shape.is_dynamic})
