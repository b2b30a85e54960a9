"""Gemma 4 in its two shapes: the small ones share keys and have per-layer embeddings, the large ones have experts."""

from functools import partial

import numpy as np
import torch
import transformers as tf
from PIL import Image
from transformers.masking_utils import create_masks_for_generate
from transformers.models.gemma4_unified import modeling_gemma4_unified

from tests.support import layouts, tiny, vocabularies

TEMPLATE = """\
{{- bos_token -}}
{%- for turn in messages -%}
  {{- '<|turn>' + ('model' if turn.role == 'assistant' else turn.role) + '\\n' -}}
  {%- for part in ([{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content) -%}
    {{- '<|image|>' if part.type == 'image' else part.text | trim -}}
  {%- endfor -%}
  {{- '<turn|>\\n' -}}
{%- endfor -%}
{{- '<|turn>model\\n' if add_generation_prompt else '' -}}
"""
MARKS = {
    **{"sot_token": "<|turn>", "eot_token": "<turn|>", "video_token": "<|video|>"},
    **{"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"},
    **{"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"},
}
_ROPES = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 15.0},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 40.0},
}
_SHARED = {"head_dim": 16, "global_head_dim": 32, "rope_parameters": _ROPES, "final_logit_softcapping": 30.0}
_KINDS = ["sliding_attention", "full_attention"]
SMALL = _SHARED | {"num_hidden_layers": 4, "layer_types": _KINDS * 2, "sliding_window": 8}
SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 16}
LARGE = _SHARED | {"layer_types": _KINDS, "sliding_window": 72, "hidden_size_per_layer_input": 0}
LARGE |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}
LARGE |= {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 64}
_TOWER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
_TOWER |= {"num_key_value_heads": 4, "head_dim": 16, "patch_size": 4, "position_embedding_size": 256}


def _text(tokenizer, overrides):
    text = tiny.decoder_config(tokenizer, tie_word_embeddings=True, **overrides)
    del text["rope_theta"]
    return text | {"vocab_size_per_layer_input": text["vocab_size"]}


def _vary_buffers(folder):
    """They start as values that do nothing. Attention is unscaled, so its gains are made small, as the released are."""
    tensors, generator = layouts.read_tensors(folder), torch.Generator().manual_seed(0)
    for name, tensor in tensors.items():
        if name.endswith(("layer_scalar", "std_scale")):
            tensor.uniform_(0.6, 1.4, generator=generator)
        elif name.endswith(("std_bias", "position_embedding_table")):
            tensor.normal_(0, 0.5, generator=generator)
        elif name.endswith(("put_min", "put_max")):
            tensor.uniform_(1.5, 2.5, generator=generator).mul_(-1 if name.endswith("min") else 1)
        elif name.endswith("q_norm.weight"):
            tensor.mul_(0.4)
    layouts.write_tensors(folder, tensors)
    return folder


def build_text(folder, *, seed=0, **overrides):
    tokenizer = vocabularies.gemma(TEMPLATE, MARKS)
    tiny.save(folder, tf.AutoModelForCausalLM, tf.Gemma4TextConfig(**_text(tokenizer, overrides)), tokenizer, seed)
    return _vary_buffers(folder)


def build(folder, *, vision, seed=0, **overrides):
    tokenizer = vocabularies.gemma(TEMPLATE, MARKS)
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in MARKS.items()}
    config = tf.Gemma4Config(text_config=_text(tokenizer, overrides), vision_config=_TOWER | vision, **ids)
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    images = tf.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70)
    parts = tf.Gemma4AudioFeatureExtractor(), images, tokenizer, tf.Gemma4VideoProcessor(patch_size=4)
    tf.Gemma4Processor(*parts, chat_template=TEMPLATE).save_pretrained(folder)
    return _vary_buffers(folder)


def build_unified(folder, *, seed=1, **overrides):
    tokenizer = vocabularies.gemma(TEMPLATE, MARKS)
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in MARKS.items()}
    own = {key: value for key, value in LARGE.items() if "expert" not in key and "moe" not in key}
    text = _text(tokenizer, own | overrides)
    vision = {"patch_size": 4, "mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 80}
    config = tf.Gemma4UnifiedConfig(text_config=text, vision_config=vision, **ids)
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    images = tf.Gemma4UnifiedImageProcessor(patch_size=4, max_soft_tokens=70)
    parts = tf.Gemma4UnifiedAudioFeatureExtractor(), images, tokenizer, tf.Gemma4UnifiedVideoProcessor(patch_size=4)
    tf.Gemma4UnifiedProcessor(*parts, chat_template=TEMPLATE).save_pretrained(folder)
    return _vary_buffers(folder)


def _local_two_way(**arguments):
    """The masks that transformers makes for a static cache. Otherwise it opens the 12B's global layers too."""
    if "block_sequence_ids" in arguments:
        return modeling_gemma4_unified.create_masks_for_vision_model(**arguments)
    return create_masks_for_generate(**arguments)


modeling_gemma4_unified.create_masks_for_generate = _local_two_way


class _WithPillow(tf.Gemma4UnifiedImageProcessor):
    """transformers has no Pillow processor for it, and torchvision's filter rounds a few pixels the other way."""

    def aspect_ratio_preserving_resize(self, image, resample, **sizes):
        _, height, width = super().aspect_ratio_preserving_resize(image, resample=resample, **sizes).shape
        resized = Image.fromarray(image.permute(1, 2, 0).numpy()).resize((width, height), resample)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


def _released(folder):
    """As google/gemma-4-E2B-it: the global heads are stated once, and there are tensors that pictures do not need."""
    with layouts.edited_json(folder / "config.json") as config:
        text = config["text_config"]
        full = next(iter(text.pop("per_layer_config").values()))
        text |= {"global_head_dim": full["head_dim"], "num_global_key_value_heads": full.get("num_key_value_heads")}
        config["vision_config"]["rope_parameters"]["rope_type"] = "default"
    unused = ["model.audio_tower.output_proj.weight", "model.embed_audio.embedding_projection.weight"]
    unused += ["model.language_model.layers.3.self_attn.k_proj.weight"] * bool(text["num_kv_shared_layers"])
    layouts.write_tensors(folder, layouts.read_tensors(folder) | {name: torch.ones(4, 4) for name in unused})


TEXT = {"gemma4_text": partial(build_text, **SMALL)}
VISION = {
    "gemma4": partial(build, vision={"use_clipped_linears": True}, **SMALL),
    "gemma4-moe": partial(build, vision={"standardize": True}, **LARGE),
}
OTHERS = {"gemma4-moe_text": partial(build_text, **LARGE)}
LAYOUTS = {name: {"released": _released} for name in VISION}
VISION["gemma4_unified"] = build_unified
IMAGE_PROCESSORS = {"gemma4_unified": _WithPillow}
