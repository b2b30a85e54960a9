"""Pixtral and Mistral 3."""

from functools import partial

import transformers as tf

from tests.support import layouts, tiny, vocabularies

TEMPLATE = """\
{{- bos_token -}}
{%- set has_system = messages[0].role == 'system' -%}
{{- '[SYSTEM_PROMPT]' + (messages[0].content if has_system else 'You are helpful.') + '[/SYSTEM_PROMPT]' -}}
{%- for turn in messages[1 if has_system else 0:] -%}
  {{- '[INST]' if turn.role == 'user' else '' -}}
  {%- for part in ([{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content) -%}
    {{- '[IMG]' if part.type == 'image' else part.text -}}
  {%- endfor -%}
  {{- '[/INST]' if turn.role == 'user' else eos_token -}}
{%- endfor -%}
"""
CONTROLS = ["<unk>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"]
LONGEST, CELL = 128, 16


def build(folder, *, merge, seed=0, **overrides):
    tokenizer, patch = vocabularies.with_bos("<s>", "</s>", CONTROLS, TEMPLATE), CELL // merge
    text = tiny.decoder_config(tokenizer, **{"head_dim": 32, "sliding_window": None} | overrides)
    tower = tiny.TOWER | {"image_size": LONGEST, "patch_size": patch, "hidden_act": "silu", "rope_theta": 100.0}
    llava = partial(tf.LlavaConfig, vision_feature_select_strategy="full", image_seq_length=1)
    config = (llava if merge == 1 else partial(tf.Mistral3Config, spatial_merge_size=merge))(
        text_config={"model_type": "mistral"} | text,
        vision_config=tower | {"model_type": "pixtral"},
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        vision_feature_layer=-1,
        tie_word_embeddings=text["tie_word_embeddings"],
    )
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    # The processor overrides this `patch_size` with the cell's, which lets tests call the image processor alone.
    images = tf.PixtralImageProcessor(size={"longest_edge": LONGEST}, patch_size=CELL)
    tf.PixtralProcessor(images, tokenizer, patch, merge, TEMPLATE).save_pretrained(folder)
    return folder


def _pixtral_released(folder):
    """As mistral-community/pixtral-12b: defaults are left out, among them the projector's bias."""
    layouts.as_fourth(folder)
    layouts.template_in_json(folder)
    with layouts.edited_json(folder / "config.json") as config:
        del config["multimodal_projector_bias"]
        for key, kind in (("text_config", tf.MistralConfig), ("vision_config", tf.PixtralVisionConfig)):
            config[key] = layouts.without_defaults(config[key], kind().to_dict())
            config[key] |= {"model_type": kind.model_type, "is_composition": True}


def _mistral3_released(folder):
    """As Mistral-Small-3.1-24B-Instruct-2503: the image processor states the patch's size, not the cell's."""
    layouts.as_fourth(folder)
    layouts.template_in_json(folder)
    with layouts.edited_json(folder / "config.json") as config:
        for section in (config, config["text_config"]):
            section.pop("tie_word_embeddings", None)
    with layouts.edited_json(folder / "preprocessor_config.json") as processor:
        processor |= {"patch_size": config["vision_config"]["patch_size"], "crop_size": None, "do_center_crop": None}
        processor["image_processor_type"] = "PixtralImageProcessorFast"


VISION = {"pixtral": partial(build, merge=1), "mistral3": partial(build, merge=2)}
LAYOUTS = {
    "pixtral": {"released": _pixtral_released},
    "mistral3": {"released": _mistral3_released, "nested": layouts.nest_modules},
}
