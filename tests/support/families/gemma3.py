"""Gemma 3 with its vision tower."""

from functools import partial

import transformers as tf

from tests.support import layouts, tiny, vocabularies

TEMPLATE = """\
{{- bos_token -}}
{%- for turn in messages -%}
  {{- '<start_of_turn>' + ('model' if turn.role == 'assistant' else turn.role) + '\\n' -}}
  {%- for part in ([{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content) -%}
    {{- '<start_of_image>' if part.type == 'image' else part.text | trim -}}
  {%- endfor -%}
  {{- '<end_of_turn>\\n' -}}
{%- endfor -%}
{{- '<start_of_turn>model\\n' if add_generation_prompt else '' -}}
"""
MARKS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
SCAN = {"pan_and_scan_min_crop_size": 32, "pan_and_scan_max_num_crops": 4, "pan_and_scan_min_ratio_to_activate": 1.2}


def build(folder, *, seed=0, **overrides):
    tokenizer = vocabularies.gemma(TEMPLATE, MARKS)
    config = tf.Gemma3Config(
        text_config=tiny.decoder_config(tokenizer, **tiny.GEMMA | overrides),
        vision_config=tiny.TOWER | {"vision_use_head": False},
        mm_tokens_per_image=16,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(mark) for name, mark in MARKS.items()},
    )
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    images = tf.Gemma3ImageProcessor(size={"height": tiny.TILE, "width": tiny.TILE}, **SCAN)
    tf.Gemma3Processor(images, tokenizer, TEMPLATE, image_seq_length=16).save_pretrained(folder)
    return folder


def _released(folder):
    """As google/gemma-3-4b-it: most of the decoder's settings left to their defaults, and nulls for pan-and-scan."""
    layouts.as_fourth(folder)
    layouts.template_in_json(folder)
    with layouts.edited_json(folder / "config.json") as config:
        text = layouts.without_defaults(config["text_config"], tf.Gemma3TextConfig().to_dict())
        text["sliding_window_pattern"] = text.pop("layer_types").index("full_attention") + 1
        config["text_config"] = {key: value for key, value in text.items() if key[0] != "_"}
        config["text_config"]["model_type"] = "gemma3_text"
        config["vision_config"] = tiny.TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False}
    with layouts.edited_json(folder / "preprocessor_config.json") as processor:
        processor |= dict.fromkeys([*SCAN, "do_pan_and_scan", "do_convert_rgb"])


# A window is longer than a picture, as in the released models, and shorter than a prompt.
VISION = {"gemma3": partial(build, sliding_window=20)}
LAYOUTS = {"gemma3": {"released": _released, "nested": layouts.nest_modules}}
