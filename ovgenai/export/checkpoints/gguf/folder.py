"""Writes the small files of a GGUF model's checkpoint, such as the config.json that it was converted from.

Its tensors stay in the GGUF file, and `INDEX` says where.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints.gguf import tokenizer
from ovgenai.export.checkpoints.gguf.header import Header, Tensor
from ovgenai.export.checkpoints.gguf.tensors import GgufTensors
from ovgenai.families.text.llama import FULL, SLIDING
from ovgenai.settings import Settings

_Config = dict[str, Any]
_KEYS = {
    **{"num_hidden_layers": "block_count", "max_position_embeddings": "context_length"},
    **{"hidden_size": "embedding_length", "intermediate_size": "feed_forward_length"},
    **{"num_attention_heads": "attention.head_count", "num_key_value_heads": "attention.head_count_kv"},
    **{"head_dim": "attention.key_length", "rms_norm_eps": "attention.layer_norm_rms_epsilon"},
    **{"num_local_experts": "expert_count", "num_experts_per_tok": "expert_used_count"},
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    **{"attention_multiplier": "attention.scale", "embedding_multiplier": "embedding_scale"},
    **{"residual_multiplier": "residual_scale", "logits_scaling": "logit_scale"},
    "final_logit_softcapping": "final_logit_softcapping",
}
_ROPE_KEYS = {
    **{"rope_theta": "rope.freq_base", "factor": "rope.scaling.factor"},
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    **{"beta_fast": "rope.scaling.yarn_beta_fast", "beta_slow": "rope.scaling.yarn_beta_slow"},
    "llama_4_scaling_beta": "attention.temperature_scale",
}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}
_GEMMA3_27B_LAYERS = 62


def _stated(header: Header, keys: dict[str, str]) -> _Config:
    return {ours: header.settings.values[theirs] for ours, theirs in keys.items() if theirs in header.settings}


def _llama(header: Header, config: _Config) -> _Config:
    """Llama's own keys.

    Llama 3.1's scaling is saved only as what it divides each frequency by. Its other values never vary.
    """
    header.settings.choice("expert_count", 0)
    if "rope_freqs.weight" not in header.tensors:
        return {}
    [divisors] = header.tensor("rope_freqs.weight").values()
    rope = config["rope_parameters"]
    turns = 8192 / (2 * np.pi) / rope.get("rope_theta", 1e4) ** (np.arange(len(divisors)) / len(divisors))
    share = ((turns - 1) / 3).clip(0, 1)
    factor = float(divisors.max())
    if not np.allclose(divisors * (share + (1 - share) / factor), 1, 1e-3):
        raise header.settings.error("rope_freqs.weight", "is not Llama 3's scaling. Export the original checkpoint")
    return {"rope_parameters": rope | _LLAMA3 | {"factor": factor}}


def _ministral3(header: Header, config: _Config) -> _Config:
    scale = header.settings.get("rope.scaling.yarn_log_multiplier", float, 0.0)
    return {"rope_parameters": config["rope_parameters"] | {"mscale": 1.0, "mscale_all_dim": scale}}


def _phi3(header: Header, config: _Config) -> _Config:
    rope = config["rope_parameters"]
    window = header.settings.get("attention.sliding_window", int, 0)
    rope["partial_rotary_factor"] = header.settings.count("rope.dimension_count") / config["head_dim"]
    if "rope_factors_long.weight" in header.tensors:
        for length in ("short", "long"):
            rope[f"{length}_factor"] = header.tensor(f"rope_factors_{length}.weight").values()[0].tolist()
        rope |= {"rope_type": "longrope"} | _stated(header, {"attention_factor": "rope.scaling.attn_factor"})
    trained = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
    return {"sliding_window": window or None, "original_max_position_embeddings": trained}


def _smollm3(header: Header, config: _Config) -> _Config:
    return _stated(header, {"no_rope_layers": "attention.rope_pattern"})


def _lfm2(header: Header, config: _Config) -> _Config:
    heads = header.settings.get("attention.head_count_kv", list)
    return {
        **{"num_key_value_heads": max(heads), "full_attn_idxs": [at for at, count in enumerate(heads) if count]},
        **{"block_auto_adjust_ff_dim": False, "conv_L_cache": header.settings.count("shortconv.l_cache")},
        "norm_eps": config.get("rms_norm_eps"),
    }


def _qwen3_5(header: Header, config: _Config) -> _Config:
    settings = header.settings
    heads = settings.count("ssm.time_step_rank")
    layers = config["num_hidden_layers"]
    config["rope_parameters"]["partial_rotary_factor"] = settings.count("rope.dimension_count") / config["head_dim"]
    return {
        "layer_types": ["linear_attention" if f"blk.{at}.ssm_a" in header.tensors else FULL for at in range(layers)],
        **{"linear_num_key_heads": settings.count("ssm.group_count"), "linear_num_value_heads": heads},
        "linear_key_head_dim": settings.count("ssm.state_size"),
        "linear_value_head_dim": settings.count("ssm.inner_size") // heads,
        "linear_conv_kernel_dim": settings.count("ssm.conv_kernel"),
    }


def _gemma3(header: Header, config: _Config) -> _Config:
    """The scale of attention is not saved. As llama.cpp does, this knows the one size that has its own."""
    is_27b = config["num_hidden_layers"] == _GEMMA3_27B_LAYERS
    settings = header.settings
    local = {"rope_theta": settings.get("rope.freq_base_swa", float, 1e4)}
    return {
        "query_pre_attn_scalar": config["hidden_size"] // config["num_attention_heads"]
        if is_27b
        else config["head_dim"],
        "sliding_window": settings.values.get("attention.sliding_window"),
        "rope_parameters": {FULL: config["rope_parameters"], SLIDING: local},
    }


def _gemma4(header: Header, config: _Config) -> _Config:
    settings = header.settings
    rope = config["rope_parameters"]
    kinds = [SLIDING if slides else FULL for slides in settings.get("attention.sliding_window_pattern", list)]
    inner, heads = (
        np.broadcast_to(config[key], len(kinds)).tolist() for key in ("intermediate_size", "num_key_value_heads")
    )
    rope |= {
        "rope_type": "proportional",
        "partial_rotary_factor": float((header.tensor("rope_freqs.weight").values() == 1).mean()),
    }
    table = header.tensors.get("per_layer_token_embd.weight")
    return _gemma3(header, config) | {
        **{"layer_types": kinds, "intermediate_size": inner[0], "use_double_wide_mlp": inner[-1] > inner[0]},
        **{"num_key_value_heads": heads[0], "num_global_key_value_heads": heads[-1]},
        **{"head_dim": settings.count("attention.key_length_swa"), "global_head_dim": config["head_dim"]},
        "attention_k_eq_v": f"blk.{kinds.index(FULL)}.attn_v.weight" not in header.tensors,
        "num_kv_shared_layers": settings.get("attention.shared_kv_layers", int, 0),
        "hidden_size_per_layer_input": settings.get("embedding_length_per_layer_input", int, 0),
        "vocab_size_per_layer_input": table.shape[0] if table else config["vocab_size"],
        "enable_moe_block": bool(config.get("num_local_experts")),
        **_stated(header, {"num_experts": "expert_count", "top_k_experts": "expert_used_count"}),
    }


ARCHITECTURES: dict[str, tuple[str, Callable[[Header, _Config], _Config]]] = {
    "llama": ("llama", _llama),
    "qwen2": ("qwen2", lambda *_: {}),
    "qwen3": ("qwen3", lambda *_: {}),
    "qwen3moe": ("qwen3_moe", lambda *_: {"norm_topk_prob": True}),
    "qwen35": ("qwen3_5_text", _qwen3_5),
    "qwen35moe": ("qwen3_5_moe_text", _qwen3_5),
    "granite": ("granite", lambda *_: {}),
    "granitemoe": ("granitemoe", lambda *_: {}),
    "gemma3": ("gemma3_text", _gemma3),
    "gemma4": ("gemma4_text", _gemma4),
    "lfm2": ("lfm2", _lfm2),
    "mistral3": ("ministral3", _ministral3),
    "phi3": ("phi3", _phi3),
    "smollm3": ("smollm3", _smollm3),
}
"""The known architectures, by llama.cpp's name: the `model_type`, and what it adds to the keys that all have."""


def model_type(settings: Settings) -> str:
    """Refuses a file that is no chat model of a known architecture."""
    if settings.get("pooling_type", int, 0) or not settings.get("attention.causal", bool, True):
        raise ModelError(
            f"{settings.origin} is an embedder or a reranker, which ovgenai reads only from its checkpoint."
        )
    return ARCHITECTURES[settings.choice("general.architecture", *ARCHITECTURES)][0]


def read_config(header: Header) -> _Config:
    settings = header.settings
    family = model_type(settings)
    _, own = ARCHITECTURES[header.architecture]
    kind = settings.choice("rope.scaling.type", "none", "linear", "yarn", "longrope")
    config = {
        "model_type": family,
        "head_dim": settings.count("embedding_length") // settings.count("attention.head_count"),
        "max_position_embeddings": settings.count("context_length"),
        **_stated(header, _KEYS),
        "num_hidden_layers": settings.count("block_count") - settings.get("nextn_predict_layers", int, 0),
        "vocab_size": header.tensor("token_embd.weight").shape[0],
        "tie_word_embeddings": "output.weight" not in header.tensors,
        "attention_bias": "blk.0.attn_output.bias" in header.tensors,
        "rope_parameters": {"rope_type": "default" if kind == "none" else kind} | _stated(header, _ROPE_KEYS),
    }
    return config | own(header, config)


INDEX = "gguf.json"


def convert(file: Path, folder: Path) -> None:
    header = Header.read(file)
    files = {
        "config.json": read_config(header),
        "generation_config.json": tokenizer.generation_config(header.settings),
        "tokenizer_config.json": tokenizer.tokenizer_config(header.settings),
        INDEX: {"general.architecture": header.architecture, "tensors": header.tensors},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    try:
        tokenizer.read_tokenizer(header.settings).save(str(folder / "tokenizer.json"))
    except ModelError as error:
        warnings.warn(f"{error} The vocabulary must come from the original model, as --base.", stacklevel=2)


def open_tensors(folder: Path) -> GgufTensors:
    index = Settings.read(folder / INDEX)
    saved = {name: Tensor(*place) for name, place in index.get("tensors", dict).items()}
    tensors = {name: tensor._replace(shape=tuple(tensor.shape)) for name, tensor in saved.items()}
    return GgufTensors(Header(index, tensors), Settings.read(folder / "config.json"))
