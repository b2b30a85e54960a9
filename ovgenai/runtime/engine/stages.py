"""Pipeline stages of a decoder: the passes that fit each to its device, and the token limits that follow."""

from collections.abc import Sequence

import openvino as ov

from ovgenai.errors import InputError
from ovgenai.graphs.decoder import HIDDEN_STATES, LAST_HIDDEN_STATE
from ovgenai.graphs.load_passes import select_logit_rows
from ovgenai.graphs.surgery import tensors
from ovgenai.package.manifest import DecoderConfig
from ovgenai.runtime.device import npu
from ovgenai.runtime.device.placement import Placement

_LISTED = 200


def prepare_stages(stages: Sequence[ov.Model], placements: Sequence[Placement], extra: Sequence[str]) -> dict[str, int]:
    """Changes `stages` in place. Returns the stage that gives each of the `extra` outputs."""
    offered = {name: index for index, stage in enumerate(stages) for name in _per_token(stage)} if extra else {}
    for name in extra:
        if name not in offered:
            usual = [known for known in offered if known.startswith((f"{HIDDEN_STATES}.", LAST_HIDDEN_STATE))]
            known = ", ".join([*usual, "logits"] if usual else list(offered)[-_LISTED:])
            raise InputError(f"extra_outputs has {name!r}, which the decoder does not give. It has {known}.")
        if placements[offered[name]].is_npu:
            raise InputError(f"The NPU cannot give the extra output {name!r}. Put the decoder on the CPU or a GPU.")
        stages[offered[name]].add_outputs(name)
    for stage, placement in zip(stages, placements, strict=True):
        if placement.is_npu:
            npu.prepare_decoder(stage)
    if not placements[-1].is_npu and "logits" not in extra:
        select_logit_rows(stages[-1])
    return {name: offered[name] for name in extra}


def _per_token(stage: ov.Model) -> list[str]:
    """The names of the computed tensors that have the form `[batch, tokens, width]`."""
    return [
        name
        for name, port in tensors(stage).items()
        if port.get_node().get_type_name() != "Parameter"
        and (shape := port.get_partial_shape()).rank.is_static
        and [length.is_dynamic for length in shape] == [True, True, False]
    ]


def token_limits(decoder_config: DecoderConfig, placements: Sequence[Placement]) -> tuple[int, int]:
    """The most tokens of a prompt, and of a prompt with its answer."""
    prompt = total = decoder_config.context_length
    for placement in placements:
        if placement.is_npu:
            longest, response = placement.properties[npu.MAX_PROMPT], placement.properties[npu.MIN_RESPONSE]
            prompt, total = min(prompt, longest), min(total, longest + response)
    if (switch := decoder_config.rope_switch) is not None and prompt <= switch:
        total = min(total, switch + 1)  # crossing it computes everything again, as a prompt
    return min(prompt, total), total
