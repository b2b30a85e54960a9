"""GLM, and GLM-Edge-V, which transformers lacks: its GLM, its SigLIP and its Mllama processor, with the adapter."""

import json
import math
from functools import partial
from pathlib import Path

import torch
import transformers as tf
from safetensors.torch import load_file
from torch import nn

from tests.support import layouts, reference, tiny, vocabularies

IMAGE = "<|begin_of_image|>"
ROWS = (tiny.TILE // tiny.TOWER["patch_size"] // 2) ** 2 + 2
TEXT_TEMPLATE = """\
{%- for turn in messages -%}{{- '<|' + turn.role + '|>\\n' + turn.content -}}{%- endfor -%}
{{- '<|assistant|>\\n' if add_generation_prompt else '' -}}
"""
TEMPLATE = """\
{%- for turn in messages -%}
  {{- '<|' + turn.role + '|>\\n' -}}
  {%- for part in turn.content -%}
    {%- if part.type == 'image' -%}
      {%- for _ in range(ROWS) -%}<|begin_of_image|>{%- endfor -%}
    {%- else -%}
      {{- part.text -}}
    {%- endif -%}
  {%- endfor -%}
  {{- '\\n' -}}
{%- endfor -%}
{{- '<|assistant|>\\n' if add_generation_prompt else '' -}}
""".replace("ROWS", str(ROWS))
EDGE = {"head_dim": 16, "partial_rotary_factor": 1.0, "attention_bias": False, "tie_word_embeddings": True}


def vocabulary(template=TEXT_TEMPLATE):
    roles = [f"<|{name}|>" for name in ("system", "user", "assistant", "observation")]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=vocabularies.train(["<|endoftext|>", *roles, IMAGE, "<|end_of_image|>"]),
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        model_input_names=["input_ids", "attention_mask"],
        chat_template=template,
    )


class Adapter(nn.Module):
    def __init__(self, seen, hidden, inner):
        super().__init__()
        self.boi, self.eoi = (nn.Parameter(torch.ones(1, 1, hidden)) for _ in range(2))
        self.conv = nn.Conv2d(seen, hidden, kernel_size=2, stride=2)
        self.linear_proj = glu = nn.Module()
        glu.linear_proj, glu.norm1 = nn.Linear(hidden, hidden, bias=False), nn.LayerNorm(hidden)
        glu.gate_proj, glu.dense_h_to_4h = (nn.Linear(hidden, inner, bias=False) for _ in range(2))
        glu.dense_4h_to_h = nn.Linear(inner, hidden, bias=False)

    def forward(self, patches):
        glu, planes = self.linear_proj, patches.T.unflatten(1, (math.isqrt(len(patches)), -1))
        x = nn.functional.gelu(glu.norm1(glu.linear_proj(self.conv(planes).flatten(1).T)))
        x = glu.dense_4h_to_h(nn.functional.silu(glu.gate_proj(x)) * glu.dense_h_to_4h(x))
        return torch.cat([self.boi[0], x, self.eoi[0]])


def _model(config):
    model = tf.GlmForCausalLM(config)
    tower = tf.SiglipVisionModel(tf.SiglipVisionConfig(**config.vision_config))
    adapter = Adapter(tower.config.hidden_size, config.hidden_size, config.intermediate_size)
    model.model.vision = nn.ModuleDict({"vit": nn.ModuleDict({"model": tiny.named_tower(tower)}), "adapter": adapter})
    return model.eval()


def build(folder, *, seed=0, **overrides):
    tokenizer = vocabulary(TEMPLATE)
    ends = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|user|>", "<|observation|>"])
    config = tf.GlmConfig(
        **tiny.decoder_config(tokenizer, **EDGE | {"eos_token_id": ends} | overrides),
        vision_config=tiny.TOWER | {"model_type": "siglip_vision_model"},
        boi_token_id=tokenizer.convert_tokens_to_ids(IMAGE),
    )
    tiny.randomise(model := _model(config), tokenizer, seed)
    size = {"height": tiny.TILE, "width": tiny.TILE}
    for part in (model, tokenizer, tf.MllamaImageProcessorPil(size=size, max_image_tiles=1, resample=3)):
        part.save_pretrained(folder)
    return folder


class GlmEdgeV(reference.Assembled):
    def __init__(self, folder):
        self.decoder = _model(tf.GlmConfig(**json.loads(Path(folder, "config.json").read_bytes())))
        tensors = load_file(Path(folder, "model.safetensors"))
        self.decoder.load_state_dict({"lm_head.weight": tensors["model.embed_tokens.weight"]} | tensors)
        self.tokenizer = tf.PreTrainedTokenizerFast.from_pretrained(folder)
        self.processor = tf.MllamaImageProcessorPil.from_pretrained(folder)

    def features(self, image):
        vision, pixels = self.decoder.model.vision, self.processor(image, return_tensors="pt").pixel_values[0, 0]
        return vision.adapter(vision.vit.model.vision_model(pixels).last_hidden_state[0])

    def prompt(self, messages, images):
        ids = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        return [-1 if index == self.decoder.config.boi_token_id else index for index in ids]


def _released(folder):
    """As GLM-Edge is published: the template among the tokenizer's settings, and a tied head that is saved anyway."""
    layouts.as_fourth(folder)
    layouts.template_in_json(folder)
    (folder / "chat_template.json").unlink()
    tensors = layouts.read_tensors(folder)
    layouts.write_tensors(folder, tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()})
    with layouts.edited_json(folder / "config.json") as config:
        config["auto_map"] = {"AutoModelForCausalLM": "modeling_glm.GlmForCausalLM"}


# The text model has GLM-4's settings, which are the defaults: biases, and RoPE on half of each head.
TEXT = {"glm": partial(tiny.text_model, "glm", vocabulary, head_dim=24)}
VISION = {"glm_edge_v": build}
LAYOUTS = {"glm_edge_v": {"released": _released}}
ASSEMBLED = {"glm_edge_v": GlmEdgeV}
