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


def _granite4_released(folder):
    """As ibm-granite/granite-4.0-350m, which has its own name for a layer with attention."""
    layouts.as_fourth(folder)
    with layouts.edited_json(folder / "config.json") as config:
        config["layer_types"] = ["attention"] * config["num_hidden_layers"]


def _gpt_oss(folder, **overrides):
    """Its width is that of its experts, as in the released ones, and the gates reach their limit."""
    yarn = {"rope_type": "yarn", "rope_theta": 40.0, "factor": 4.0, "truncate": False}
    sizes = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 96, "head_dim": 16}
    own = {"sliding_window": 8, "swiglu_limit": 1.5, "rope_parameters": yarn | {"original_max_position_embeddings": 64}}
    return tiny.text_model("gpt_oss", vocabularies.llama, folder, **sizes | own | overrides)


def as_mxfp4(folder):
    """As openai/gpt-oss-20b: each expert has codes of four bits, and a power of two for each 32 of them."""
    tensors, generator = layouts.read_tensors(folder), torch.Generator().manual_seed(0)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        count, inputs, outputs = tensors.pop(name).shape
        groups = (count, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(0, 256, (*groups, 16), generator=generator, dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, groups, generator=generator, dtype=torch.uint8)
    layouts.write_tensors(folder, tensors)
    with layouts.edited_json(folder / "config.json") as config:
        config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}


_GRANITE4 = {"layer_types": ["full_attention"] * 2, "position_embedding_type": "rope", "shared_intermediate_size": 160}
_GRANITE4 |= {"num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_heads": 4}
TEXT = {
    "gpt_oss": _gpt_oss,
    "granitemoehybrid": partial(tiny.text_model, "granitemoehybrid", vocabularies.llama, **_GRANITE4 | _GRANITE),
    "granitemoe": partial(
        tiny.text_model, "granitemoe", vocabularies.llama, num_local_experts=6, intermediate_size=64, **_GRANITE
    ),
    "qwen3_moe": partial(tiny.text_model, "qwen3_moe", vocabularies.qwen, head_dim=32, norm_topk_prob=True, **QWEN),
}
LAYOUTS = {"granitemoe": {"released": layouts.as_fourth}, "qwen3_moe": {"released": _qwen_released, "stacked": stack}}
LAYOUTS["granitemoehybrid"] = {"released": _granite4_released}
