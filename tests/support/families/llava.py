"""LLaVA 1.5, LLaVA-NeXT, and Granite with and without its vision tower."""

from functools import partial

import transformers as tf

from tests.support import layouts, tiny, vocabularies


def template(user, assistant, *, first="", last=""):
    """Like the released ones it takes only lists of parts, puts pictures first and writes no start token."""
    return f"""\
{{{{- {first!r} -}}}}
{{%- for turn in messages -%}}
  {{%- set around = {assistant!r} if turn.role == 'assistant' else {user!r} -%}}
  {{{{- around[0] + '<image>\\n' * (turn.content | selectattr('type', 'eq', 'image') | list | length) -}}}}
  {{%- generation -%}}
    {{{{- turn.content | selectattr('type', 'eq', 'text') | join(attribute='text') + around[1] -}}}}
  {{%- endgeneration -%}}
{{%- endfor -%}}
{{{{- {last!r} if add_generation_prompt else '' -}}}}
"""


VICUNA = template(("USER: ", " "), ("ASSISTANT: ", " "), last="ASSISTANT:")
MISTRAL = template(("[INST] ", " [/INST]"), (" ", "</s> "))
SQUARE = {"height": tiny.TILE, "width": tiny.TILE}
CROPPING = {"size": {"shortest_edge": tiny.TILE}, "crop_size": SQUARE}
CLIP = tiny.TOWER | {"model_type": "clip_vision_model", "num_hidden_layers": 3}
# As in the released towers, the patches leave a margin.
SIGLIP = tiny.TOWER | {"model_type": "siglip_vision_model", "num_hidden_layers": 3, "patch_size": 9}
PINPOINTS = [[tiny.TILE * rows, tiny.TILE * columns] for rows, columns in [(1, 2), (2, 1), (2, 2), (3, 1), (1, 3)]]
GRANITE = {"embedding_multiplier": 1.8, "attention_multiplier": 0.19, "residual_multiplier": 0.7, "logits_scaling": 1.5}
GRANITE |= {"tie_word_embeddings": True}


def llama_2():
    backend = vocabularies.sentencepiece(["<s>", "</s>", "<image>", "<pad>"], prefix_space=True)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=vocabularies.starting_with("<s>", backend),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        model_input_names=["input_ids", "attention_mask"],
    )


def granite():
    """One token starts, ends and pads, and encoding adds none."""
    names = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), "<|end_of_text|>")
    return tf.GPT2TokenizerFast(tokenizer_object=vocabularies.train(["<|end_of_text|>", "<image>"]), **names)


def build(kind, folder, *, vocabulary=llama_2, chat=VICUNA, decoder="llama", vision=CLIP, seed=0, **overrides):
    """`top` overrides the outer config, `processor` the image processor's, and `images` names its class."""
    tokenizer, is_next = vocabulary(), kind == "llava_next"
    grids = {"image_grid_pinpoints": PINPOINTS} if is_next else {}
    images = getattr(tf, overrides.pop("images", "LlavaNextImageProcessor" if is_next else "CLIPImageProcessor"))
    images, top = images(**grids | overrides.pop("processor", CROPPING)), grids | overrides.pop("top", {})
    text = {"model_type": decoder} | tiny.decoder_config(tokenizer, **overrides)
    top |= {"image_token_index": tokenizer.convert_tokens_to_ids("<image>")}
    top |= {"tie_word_embeddings": text["tie_word_embeddings"]}
    config = tf.AutoConfig.for_model(kind, text_config=text, vision_config=dict(vision), **top)
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)
    (tf.LlavaNextProcessor if is_next else tf.LlavaProcessor)(
        images,
        tokenizer,
        patch_size=vision["patch_size"],
        vision_feature_select_strategy=config.vision_feature_select_strategy,
        num_additional_image_tokens=int(vision["model_type"] == CLIP["model_type"]),
        chat_template=chat,
    ).save_pretrained(folder)
    return folder


def _without_defaults(folder):
    layouts.as_fourth(folder)
    with layouts.edited_json(folder / "config.json") as config:
        for key in ("text_config", "vision_config"):
            kind = config[key]["model_type"]
            kept = layouts.without_defaults(config[key], tf.AutoConfig.for_model(kind).to_dict())
            config[key] = {name: value for name, value in kept.items() if name != "head_dim"} | {"model_type": kind}
        del config["multimodal_projector_bias"], config["image_seq_length"]
        config |= {"ignore_index": -100, "torch_dtype": config.pop("dtype")}
        if config["model_type"] == "llava_next":
            config["use_image_newline_parameter"] = True


def _released(folder):
    """As llava-hf's: few keys, and the processor's template beside the decoder's own, which takes no pictures."""
    _without_defaults(folder)
    layouts.template_in_json(folder)
    with layouts.edited_json(folder / "tokenizer_config.json") as tokenizer:
        tokenizer["chat_template"] = vocabularies.MISTRAL_TEMPLATE
    with layouts.edited_json(folder / "config.json") as config:
        config["vision_config"]["vocab_size"] = config["vocab_size"] = config["text_config"]["vocab_size"]
    if config["model_type"] == "llava_next":
        with layouts.edited_json(folder / "preprocessor_config.json") as processor:
            processor["aspect_ratio_setting"] = "anyres"


def _granite_released(folder):
    """The template is the tokenizer's. SigLIP's pooling head is in the file, and the tied output head is not."""
    _without_defaults(folder)
    layouts.template_in_json(folder)
    (folder / "chat_template.json").unlink()


VISION = {
    "llava": partial(build, "llava", seed=2),
    "llava_next": partial(build, "llava_next", decoder="mistral", chat=MISTRAL, sliding_window=None),
    "granite-vision": partial(
        build,
        "llava_next",
        vocabulary=granite,
        chat=template(
            ("<|user|>\n", "\n"),
            ("<|assistant|>\n", "<|end_of_text|>"),
            first="<|system|>\nYou are a helpful assistant.\n",
            last="<|assistant|>\n",
        ),
        decoder="granite",
        seed=2,
        vision=SIGLIP,
        top={"vision_feature_layer": [-3, -2, -1], "vision_feature_select_strategy": "full"},
        processor={"size": SQUARE, "crop_size": SQUARE, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        **GRANITE,
    ),
}
TEXT = {"granite": partial(tiny.text_model, "granite", vocabularies.llama, **GRANITE)}
LAYOUTS = {
    "llava": {"released": _released},
    "llava_next": {"released": _released, "nested": layouts.nest_modules},
    "granite-vision": {"released": _granite_released},
}
