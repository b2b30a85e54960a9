"""Qwen3.5 in the layout of Qwen/Qwen3.5-4B-Base, and what transformers computes with its text model."""

from unittest.mock import patch

import torch
import transformers as tf

from tests.support import layouts
from tests.support.families import scorers

TARGETS = [*scorers.TARGETS, "in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
HIDDEN = 96
TEXT_CONFIG = {
    "model_type": "qwen3_5_text",
    "attention_bias": False,
    "attention_dropout": 0.0,
    "attn_output_gate": True,
    "dtype": "bfloat16",
    "full_attention_interval": 3,
    "head_dim": 48,
    "hidden_act": "silu",
    "hidden_size": HIDDEN,
    "intermediate_size": 160,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 24,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 262144,
    "mlp_only_layers": [],
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-4,  # with less, the norm of a head whose output is nearly 0 magnifies rounding a thousandfold
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [2, 2, 2],
        "rope_type": "default",
        "rope_theta": 40,
        "partial_rotary_factor": 0.25,
    },
    "tie_word_embeddings": True,
}
_MIXERS = {
    "linear_attention": {
        "linear_attn.in_proj_qkv.weight": (208, HIDDEN),
        "linear_attn.in_proj_z.weight": (144, HIDDEN),
        "linear_attn.in_proj_a.weight": (6, HIDDEN),
        "linear_attn.in_proj_b.weight": (6, HIDDEN),
        "linear_attn.conv1d.weight": (208, 1, 4),
        "linear_attn.dt_bias": (6,),
        "linear_attn.A_log": (6,),
        "linear_attn.norm.weight": (24,),
        "linear_attn.out_proj.weight": (HIDDEN, 144),
    },
    "full_attention": {
        "self_attn.q_proj.weight": (384, HIDDEN),
        "self_attn.k_proj.weight": (96, HIDDEN),
        "self_attn.v_proj.weight": (96, HIDDEN),
        "self_attn.o_proj.weight": (HIDDEN, 192),
        "self_attn.q_norm.weight": (48,),
        "self_attn.k_norm.weight": (48,),
    },
}
_EVERY_LAYER = {
    "input_layernorm.weight": (HIDDEN,),
    "post_attention_layernorm.weight": (HIDDEN,),
    "mlp.gate_proj.weight": (160, HIDDEN),
    "mlp.up_proj.weight": (160, HIDDEN),
    "mlp.down_proj.weight": (HIDDEN, 160),
}
_OTHER_PARTS = {
    "model.visual.patch_embed.proj.weight": (32, 3, 2, 16, 16),
    "model.visual.blocks.0.attn.qkv.weight": (96, 32),
    "mtp.fc.weight": (HIDDEN, 2 * HIDDEN),
    "mtp.pre_fc_norm_embedding.weight": (HIDDEN,),
    "mtp.layers.0.self_attn.q_proj.weight": (384, HIDDEN),
}


def _random(name, form):
    if name.endswith("A_log"):  # from heads that remember a whole row to heads that forget at once
        return torch.linspace(-7, 3, *form)
    if len(form) == 1:
        return 0.3 * torch.randn(form) + name.endswith(("linear_attn.norm.weight", "q_norm.weight"))
    values = torch.randn(form)
    return (values * values[0].numel() ** -0.5).bfloat16()


def write_base(folder, tokenizer):
    size = (len(tokenizer) // 32 + 1) * 32
    forms = {"embed_tokens.weight": (size, HIDDEN), "norm.weight": (HIDDEN,)}
    for index, kind in enumerate(TEXT_CONFIG["layer_types"]):
        forms |= {f"layers.{index}.{name}": form for name, form in (_MIXERS[kind] | _EVERY_LAYER).items()}
    forms = {f"model.language_model.{name}": form for name, form in forms.items()} | _OTHER_PARTS
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    layouts.write_tensors(folder, {name: _random(name, form) for name, form in forms.items()})
    config = {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "text_config": TEXT_CONFIG | {"vocab_size": size, "eos_token_id": tokenizer.eos_token_id},
        "tie_word_embeddings": True,
        "vision_config": {"model_type": "qwen3_5", "depth": 1, "hidden_size": 32, "num_heads": 2},
    }
    layouts.write_json(folder / "config.json", config)
    return folder


@torch.no_grad()
def tune_and_run(base, folder, rows, tuned_rows):
    """Saves a random LoRA in `folder`. Returns the hidden states of `rows` without it, and of `tuned_rows` with it."""
    import peft
    from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

    def states(model, rows):
        return [model(input_ids=torch.tensor([row]), use_cache=False).last_hidden_state[0] for row in rows]

    config = tf.AutoConfig.from_pretrained(base).text_config
    model, report = tf.Qwen3_5ForCausalLM.from_pretrained(
        base, config=config, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    # transformers' chunked form is 30 times further from float64 than its plain one.
    with patch.object(modeling, "torch_chunk_gated_delta_rule", modeling.torch_recurrent_gated_delta_rule):
        plain = states(model.model, rows)
        torch.manual_seed(0)
        lora = peft.LoraConfig(r=4, lora_alpha=8, target_modules=TARGETS, init_lora_weights=False)
        tuned = peft.get_peft_model(model.model, lora).eval()
        tuned.save_pretrained(folder)
        return plain, states(tuned, tuned_rows)
