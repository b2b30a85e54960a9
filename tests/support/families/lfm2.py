"""LFM2 and LFM2-VL."""

from functools import partial

import numpy as np
import torch
import transformers as tf
from PIL import Image

from tests.support import layouts, tiny, vocabularies

TEMPLATE = """\
{{- bos_token -}}
{%- for turn in messages -%}
  {{- '<|im_start|>' + turn.role + '\\n' -}}
  {%- for part in ([{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content) -%}
    {{- '<image>' if part.type == 'image' else part.text -}}
  {%- endfor -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' -}}
"""
DECODER = {"num_hidden_layers": 3, "full_attn_idxs": [1], "block_multiple_of": 32, "intermediate_size": 200}
SIZES = {"encoder_patch_size": 8, "tile_size": 64, "min_image_tokens": 6, "max_image_tokens": 32, "max_tiles": 6}


def vocabulary():
    tiles = [f"<|img_row_{row}_col_{column}|>" for row in range(1, 11) for column in range(1, 11)]
    others = ["<|im_start|>", "<image>", "<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *tiles]
    return vocabularies.with_bos("<|startoftext|>", "<|im_end|>", others, TEMPLATE)


def build(folder, *, seed=3, **overrides):
    tokenizer = vocabulary()
    tokenizer.pad_token = tokenizer.eos_token
    tower = {key: value for key, value in tiny.TOWER.items() if key != "image_size"}
    config = tf.Lfm2VlConfig(
        text_config=tiny.decoder_config(tokenizer, **DECODER | overrides) | {"model_type": "lfm2"},
        vision_config=tower | {"model_type": "siglip2_vision_model", "num_patches": 81, "vision_use_head": False},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        projector_hidden_size=80,
        tie_word_embeddings=False,
    )
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    tf.Lfm2VlProcessor(tf.Lfm2VlImageProcessor(**SIZES), tokenizer, TEMPLATE).save_pretrained(folder)
    return folder


def _resize(images, size, resample, **_):
    """transformers has no Pillow processor for it, and torchvision's filter rounds a few pixels the other way."""
    pictures = (Image.fromarray(planes.permute(1, 2, 0).numpy()) for planes in images)
    resized = [np.array(picture.resize((size.width, size.height), resample)) for picture in pictures]
    return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2)


class _WithPillow(tf.Lfm2VlImageProcessor.__base__):
    resize = staticmethod(_resize)


class PillowProcessor(tf.Lfm2VlImageProcessor, _WithPillow):
    pass


def _released(folder):
    """As LiquidAI/LFM2-1.2B: older names for the MLP's width, the tie and the kinds of layers."""
    layouts.as_fourth(folder)
    with layouts.edited_json(folder / "config.json") as config:
        text = config.get("text_config", config)
        text["block_ff_dim"], text["tie_embedding"] = text.pop("intermediate_size"), text.pop("tie_word_embeddings")
        del text["layer_types"]


def _with_experts(folder, **overrides):
    """The bias that steers the router is a buffer, and starts as zeros."""
    layers = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"], "num_dense_layers": 1}
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "routed_scaling_factor": 1.5}
    tiny.text_model("lfm2_moe", vocabulary, folder, **layers | experts | overrides)
    tensors = layouts.read_tensors(folder)
    steering = {name: torch.linspace(-0.3, 0.3, 6) for name in tensors if name.endswith("expert_bias")}
    layouts.write_tensors(folder, tensors | steering)
    return folder


IMAGE_PROCESSORS = {"lfm2_vl": PillowProcessor}
TEXT = {"lfm2": partial(tiny.text_model, "lfm2", vocabulary, **DECODER), "lfm2_moe": _with_experts}
VISION = {"lfm2_vl": build}
LAYOUTS = {"lfm2": {"released": _released}, "lfm2_vl": {"released": _released}}
