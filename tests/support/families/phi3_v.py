"""Phi-3-vision, which transformers lacks: its Phi-3 and its CLIP, joined as Microsoft's code joins them."""

import json
import math
import re
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import nn

from tests.support import layouts, reference, tiny, vocabularies

TEMPLATE = """\
{%- for turn in messages -%}
  {{- '<|' + turn.role + '|>\\n' + turn.content + '<|end|>\\n' -}}
{%- endfor -%}
{{- '<|assistant|>\\n' if add_generation_prompt and messages[-1].role != 'assistant' else '' -}}
"""
CONFIG = {
    "architectures": ["Phi3VForCausalLM"],
    "model_type": "phi3_v",
    "embd_layer": {
        "embedding_cls": "image",
        "hd_transform_order": "sub_glb",
        "projection_cls": "mlp",
        "use_hd_transform": True,
        "with_learnable_separator": True,
    },
    "img_processor": {
        "image_dim_out": 1024,
        "model_name": "openai/clip-vit-large-patch14-336",
        "name": "clip_vision_model",
        "num_img_tokens": 144,
    },
}
PROCESSOR = {
    "do_convert_rgb": True,
    "image_mean": tf.image_utils.OPENAI_CLIP_MEAN,
    "image_std": tf.image_utils.OPENAI_CLIP_STD,
    "image_processor_type": "Phi3VImageProcessor",
    "num_crops": 4,
    "num_img_tokens": 144,
    "processor_class": "Phi3VProcessor",
}
# A prompt with a picture is past the switch, and one without stays short of it.
LONGROPE = {
    "original_max_position_embeddings": 48,
    "sliding_window": None,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1, 1.1, 1.2, 1.4, 1.7, 2, 2.2, 2.5],
        "long_factor": [1.5, 2, 3, 5, 8, 13, 21, 34],
    },
}


def _model(text, tower):
    model = tf.Phi3ForCausalLM(tf.Phi3Config(**text))
    merged, hidden = 4 * tower["hidden_size"], text["hidden_size"]
    model.model.vision_embed_tokens = vision = nn.Module()
    vision.img_processor = tiny.named_tower(tf.CLIPVisionModel(tf.CLIPVisionConfig(**tower)))
    vision.img_projection = nn.Sequential(nn.Linear(merged, hidden), nn.GELU(), nn.Linear(hidden, hidden))
    vision.glb_GN, vision.sub_GN = nn.Parameter(torch.zeros(1, 1, merged)), nn.Parameter(torch.zeros(1, 1, 1, merged))
    return model.eval()


def build(folder, *, seed=0, vision=None, processor=None, **overrides):
    """The makers' code has the tower's sizes built in; here `vision_config` states them."""
    tokenizer, tower = vocabularies.phi3(), tiny.TOWER | {"num_hidden_layers": 3} | (vision or {})
    vocabularies.starting_with("<s>", tokenizer.backend_tokenizer)
    tokenizer.chat_template = TEMPLATE
    model = _model(tiny.decoder_config(tokenizer, **LONGROPE | overrides), tower)
    tiny.randomise(model, tokenizer, seed)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    with layouts.edited_json(folder / "config.json") as config:
        config |= CONFIG | {"vision_config": tower}
        config["img_processor"] = CONFIG["img_processor"] | {"image_dim_out": tower["hidden_size"]}
    layouts.write_json(folder / "preprocessor_config.json", PROCESSOR | {"num_crops": 6} | (processor or {}))
    return folder


def landscape_size(width, height, side, crops):
    ratio = width / height
    fitting = [count for count in range(1, crops + 1) if count * math.ceil(count / ratio) <= crops]
    return side * fitting[-1], int(side * fitting[-1] / ratio)


def canvas(image, side, crops):
    if image.width < image.height:
        return canvas(image.transpose(Image.TRANSPOSE), side, crops).transpose(Image.TRANSPOSE)
    image = image.resize(landscape_size(*image.size, side, crops), Image.BILINEAR)
    missing = -image.height % side
    return ImageOps.expand(image, (0, missing // 2, 0, missing - missing // 2), "white")


class Phi3V(reference.Assembled):
    def __init__(self, folder):
        config, self.processor = (
            json.loads(Path(folder, f"{name}.json").read_bytes()) for name in ("config", "preprocessor_config")
        )
        self.tower = config.pop("vision_config")
        self.decoder = _model({key: value for key, value in config.items() if key not in CONFIG}, self.tower)
        self.decoder.load_state_dict(load_file(Path(folder, "model.safetensors")))
        self.tokenizer = tf.PreTrainedTokenizerFast.from_pretrained(folder)

    def features(self, image):
        vision, side = self.decoder.model.vision_embed_tokens, self.tower["image_size"]
        pixels = torch.from_numpy(np.array(canvas(image, side, self.processor["num_crops"]))) / 255
        pixels = (pixels - torch.tensor(self.processor["image_mean"])) / torch.tensor(self.processor["image_std"])
        planes = pixels.permute(2, 0, 1)[None]

        def encoded(crop):
            patches = vision.img_processor.vision_model(crop, output_hidden_states=True).hidden_states[-2][0, 1:]
            table = patches.unflatten(0, (math.isqrt(len(patches)), -1))
            return torch.cat([table[y::2, x::2] for y in (0, 1) for x in (0, 1)], 2)

        def lines(planes):
            bands = [torch.cat([encoded(crop) for crop in band.split(side, 3)], 1) for band in planes.split(side, 2)]
            return [rows for line in torch.cat(bands) for rows in (line, vision.sub_GN[0, 0])]

        overview = nn.functional.interpolate(planes, (side, side), mode="bicubic")
        return vision.img_projection(torch.cat([*lines(planes), vision.glb_GN[0], *lines(overview)]))

    def prompt(self, messages, images):
        turns = [
            turn | {"content": "".join(part.get("text", "<|image_1|>\n") for part in turn["content"])}
            for turn in messages
        ]
        return self.tagged(
            self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False), images
        )

    def tagged(self, text, images):
        """The pictures are given in the order of their tags."""
        ids, *others = (self.tokenizer.encode(stretch) for stretch in re.split(r"<\|image_\d+\|>", text))
        for image, following in zip(images, others, strict=True):
            ids += [-1] * len(self.features(image)) + following
        return ids


def _released(folder):
    """As Phi-3.5-vision-instruct: LongRoPE's first name, an idle window, and an end token that never comes."""
    layouts.as_fourth(folder)
    layouts.template_in_json(folder)
    (folder / "chat_template.json").unlink()
    layouts.write_json(folder / "processor_config.json", {"processor_class": "Phi3VProcessor"})
    with layouts.edited_json(folder / "config.json") as config:
        config["rope_scaling"]["type"] = "su"
        config |= {"sliding_window": 262144, "eos_token_id": 2, "torch_dtype": config.pop("dtype", "float32")}
        config["auto_map"] = {"AutoModelForCausalLM": "modeling_phi3_v.Phi3VForCausalLM"}
        del config["partial_rotary_factor"]
    with layouts.edited_json(folder / "generation_config.json") as generation:
        generation["eos_token_id"] = 2


VISION = {"phi3_v": build}
LAYOUTS = {"phi3_v": {"released": _released}}
ASSEMBLED = {"phi3_v": Phi3V}
