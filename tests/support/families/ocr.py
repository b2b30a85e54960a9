"""PaddleOCR-VL and GLM-OCR."""

import torch
import transformers as tf

from tests.support import layouts, tiny, vocabularies

_PARTS = """\
  {%- for part in ([{'type': 'text', 'text': turn.content}] if turn.content is string else turn.content) -%}
    {{- picture if part.type == 'image' else part.text -}}
  {%- endfor -%}
"""
PADDLE_TEMPLATE = f"""\
{{%- set picture = '<|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>' -%}}
{{{{- bos_token -}}}}
{{%- for turn in messages -%}}{{{{- turn.role | capitalize ~ ': ' -}}}}{_PARTS}{{{{- '\\n' -}}}}{{%- endfor -%}}
{{{{- 'Assistant: ' if add_generation_prompt else '' -}}}}
"""
GLM_TEMPLATE = f"""\
{{%- set picture = '<|begin_of_image|><|image|><|end_of_image|>' -%}}
{{{{- '[gMASK]<sop>' -}}}}
{{%- for turn in messages -%}}{{{{- '<|' ~ turn.role ~ '|>\\n' -}}}}{_PARTS}{{%- endfor -%}}
{{{{- '<|assistant|>\\n' if add_generation_prompt else '' -}}}}
"""
_ROPE = {"rope_type": "default", "rope_theta": 40.0, "mrope_section": [4, 6, 6]}
_SIZE = {"shortest_edge": 8 * tiny.CELL, "longest_edge": 128 * tiny.CELL}


def _text(tokenizer, overrides):
    return tiny.decoder_config(tokenizer, **{"head_dim": 32, "rope_parameters": _ROPE} | overrides)


def _ids(tokenizer, **marks):
    return {f"{name}_token_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()}


def paddle(folder, *, seed=0, **overrides):
    marks = {"image": "<|IMAGE_PLACEHOLDER|>", "vision_start": "<|IMAGE_START|>", "vision_end": "<|IMAGE_END|>"}
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=vocabularies.sentencepiece(["<s>", "</s>", *marks.values()], prefix_space=False),
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens={"image_token": marks["image"]},
        chat_template=PADDLE_TEMPLATE,
    )
    config = tf.PaddleOCRVLConfig(
        text_config=_text(tokenizer, overrides),
        vision_config=tiny.TOWER | {"patch_size": 14, "image_size": 130},
        tie_word_embeddings=False,
        **_ids(tokenizer, **marks),
    )
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    images = tf.PaddleOCRVLImageProcessor(size=dict(_SIZE), image_mean=[0.5] * 3, image_std=[0.5] * 3)
    tf.PaddleOCRVLProcessor(images, tokenizer, PADDLE_TEMPLATE).save_pretrained(folder)
    return folder


def glm(folder, *, seed=0, **overrides):
    marks = {"image": "<|image|>", "image_start": "<|begin_of_image|>", "image_end": "<|end_of_image|>"}
    marks |= {"video": "<|video|>", "video_start": "<|begin_of_video|>", "video_end": "<|end_of_video|>"}
    controls = ["<|endoftext|>", "[gMASK]", "<sop>", "<|user|>", "<|assistant|>", *marks.values()]
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=vocabularies.train(controls), eos_token=controls[0], chat_template=GLM_TEMPLATE
    )
    text = _text(tokenizer, overrides)
    tower = {"depth": 2, "hidden_size": 64, "intermediate_size": 96, "num_heads": 4}
    config = tf.GlmOcrConfig(
        text_config=text, vision_config=tower | {"out_hidden_size": text["hidden_size"]}, **_ids(tokenizer, **marks)
    )
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed, also_stop=["<|user|>"])
    images = tf.Glm46VImageProcessor(size=dict(_SIZE))
    tf.Glm46VProcessor(images, tokenizer, tf.Glm46VVideoProcessor(), GLM_TEMPLATE).save_pretrained(folder)
    return folder


def _with_tensors(folder, *names):
    layouts.write_tensors(folder, layouts.read_tensors(folder) | {name: torch.ones(4, 4) for name in names})


def _paddle_released(folder):
    """As PaddlePaddle/PaddleOCR-VL: a flat config, pixel limits without `size`, and the rest of SigLIP's tensors."""
    layouts.as_fourth(folder)
    with layouts.edited_json(folder / "config.json") as config:
        config |= config.pop("text_config") | {"model_type": "paddleocr_vl", "sliding_window": None}
        config["vision_config"] |= {"model_type": "paddleocr_vl", "temporal_patch_size": 2}
    with layouts.edited_json(folder / "preprocessor_config.json") as processor:
        processor["min_pixels"], processor["max_pixels"] = map(processor.pop("size").get, _SIZE)
    tower = "visual.vision_model"
    _with_tensors(folder, f"{tower}.head.probe", f"{tower}.embeddings.packing_position_embedding.weight")


def _glm_released(folder):
    """As zai-org/GLM-OCR, which has a further layer for multi-token prediction."""
    _with_tensors(folder, "model.language_model.layers.2.eh_proj.weight")


VISION = {"paddleocr_vl": paddle, "glm_ocr": glm}
LAYOUTS = {"paddleocr_vl": {"released": _paddle_released}, "glm_ocr": {"released": _glm_released}}
