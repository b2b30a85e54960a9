"""The mixtures of experts that are text models."""

from functools import partial

import torch

from tests.support import layouts, tiny, vocabularies

QWEN = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
_GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.7, "logits_scaling": 2.0}


def released_keys(folder):
    """transformers 5 saves the count of experts under another key than Qwen's releases have."""
    with layouts.edited_json(folder / "config.json") as config:
        text = config.get("text_config", config)
        text["num_experts"] = text.pop("num_local_experts", text.get("num_experts"))


def stack(folder, *, swap=False):
    """One tensor for all the experts. `swap` puts the inputs first, as Qwen3-VL's releases do."""
    tensors = layouts.read_tensors(folder)
    for prefix in [
        name.removesuffix("0.down_proj.weight") for name in tensors if name.endswith("experts.0.down_proj.weight")
    ]:
        experts = range(sum(name.startswith(prefix) for name in tensors) // 3)
        gate, up, down = (
            torch.stack([tensors.pop(f"{prefix}{index}.{kind}_proj.weight") for index in experts])
            for kind in ("gate", "up", "down")
        )
        tensors |= {f"{prefix}gate_up_proj": torch.cat([gate, up], 1), f"{prefix}down_proj": down}
    for name, tensor in tensors.items():
        if name.endswith(("gate_up_proj", "down_proj")):
            is_swapped = (tensor.shape[2] if name.endswith("gate_up_proj") else tensor.shape[1]) != tiny.DECODER[
                "hidden_size"
            ]
            tensors[name] = tensor.transpose(1, 2).contiguous() if is_swapped != swap else tensor
    layouts.write_tensors(folder, tensors)


def _qwen_released(folder):
    layouts.as_fourth(folder)
    released_keys(folder)


TEXT = {
    "granitemoe": partial(
        tiny.text_model, "granitemoe", vocabularies.llama, num_local_experts=6, intermediate_size=64, **_GRANITE
    ),
    "qwen3_moe": partial(tiny.text_model, "qwen3_moe", vocabularies.qwen, head_dim=32, norm_topk_prob=True, **QWEN),
}
LAYOUTS = {"granitemoe": {"released": layouts.as_fourth}, "qwen3_moe": {"released": _qwen_released, "stacked": stack}}
