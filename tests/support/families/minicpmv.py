"""MiniCPM-V 2.5 and 2.6, from transformers' SigLIP layers and decoders and torch's attention."""

import json
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from tests.support import layouts, reference, tiny, vocabularies

TAG = "(<image>./</image>)"
MARKERS = {"im_start": "<image>", "im_end": "</image>", "slice_start": "<slice>", "slice_end": "</slice>"}
ID_MARKERS = {"im_id_start": "<image_id>", "im_id_end": "</image_id>"}
QUERIES = 6


def slice_grid(width, height, side, most):
    """Columns and rows, or None."""
    wanted = min(math.ceil(width * height / (side * side)), most)
    best, least = None, math.inf
    for count in (wanted - 1, wanted, wanted + 1) if wanted > 1 else ():
        for columns in range(1, count + 1):
            if 1 < count <= most and count % columns == 0:
                error = abs(math.log(width / height) - math.log(columns / (count // columns)))
                if error < least:
                    best, least = (columns, count // columns), error
    return best


def geometry(width, height, side, patch, most):
    """The overview's width and height, the grid, and a slice's width and height."""

    def snap(length, unit):
        return max(round(length / unit) * unit, unit)

    def fit(ratio):
        tall = int(side / math.sqrt(ratio))
        return snap(int(tall * ratio), patch), snap(tall, patch)

    grid = slice_grid(width, height, side, most)
    return fit(width / height), grid, grid and fit((snap(width, grid[0]) / grid[0]) / (snap(height, grid[1]) / grid[1]))


def bucketed(count, trained):
    coordinates = torch.arange(0, 1 - 1e-6, 1 / torch.tensor(count))
    return torch.bucketize(coordinates, torch.arange(1 / trained, 1.0, 1 / trained), right=True)


class Resampler(nn.Module):
    def __init__(self, queries, size, seen):
        super().__init__()
        self.query, self.proj = nn.Parameter(torch.zeros(queries, size)), nn.Parameter(torch.zeros(size, size))
        self.kv_proj, self.attn = nn.Linear(seen, size, bias=False), nn.MultiheadAttention(size, size // 128)
        self.ln_q, self.ln_kv, self.ln_post = (nn.LayerNorm(size, eps=1e-6) for _ in range(3))

    def forward(self, patches, rows, columns):
        quarter = len(self.proj) // 4
        speeds, index = 10000 ** -(torch.arange(quarter) / quarter), torch.arange(rows * columns)[:, None]
        x, y = index % columns * speeds, index // columns * speeds
        values = self.ln_kv(self.kv_proj(patches))
        keys = values + torch.cat([x.sin(), x.cos(), y.sin(), y.cos()], 1)
        return self.ln_post(self.attn(self.ln_q(self.query), keys, values)[0]) @ self.proj


class Network(nn.Module):
    def __init__(self, config):
        super().__init__()
        kind = "llama" if config["version"] == "2.5" else "qwen2"
        self.config = tf.AutoConfig.for_model(**config | {"model_type": kind})
        self.llm = tf.AutoModelForCausalLM.from_config(self.config)
        tower = {key: config["vision_config"][key] for key in tiny.TOWER}
        tower["num_hidden_layers"] -= config["drop_vision_last_layer"]
        self.vpm = tf.SiglipVisionModel(tf.SiglipVisionConfig(**tower, vision_use_head=False))
        self.resampler = Resampler(config["query_num"], config["hidden_size"], tower["hidden_size"])
        self.get_output_embeddings = self.llm.get_output_embeddings


class Reference(reference.Assembled):
    def __init__(self, folder):
        config, processor = (
            json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "preprocessor_config")
        )
        self.older, self.settings = config["version"] == "2.5", SimpleNamespace(**processor)
        self.network = Network(config).eval()
        self.network.load_state_dict(load_file(folder / "model.safetensors"))
        self.decoder, self.tokenizer = self.network.llm, tf.PreTrainedTokenizerFast.from_pretrained(folder)

    def _geometry(self, image):
        return geometry(
            *image.size, self.settings.scale_resolution, self.settings.patch_size, self.settings.max_slice_nums
        )

    def _encode(self, tile):
        pixels = (np.asarray(tile) / 255 - self.settings.norm_mean) / self.settings.norm_std
        tower = self.network.vpm
        patches = tower.embeddings.patch_embedding(torch.tensor(pixels).float().permute(2, 0, 1))
        (_, rows, columns), trained = patches.shape, math.isqrt(tower.embeddings.num_positions)
        lines = (1, rows * columns) if self.older else (rows, columns)
        places = (bucketed(lines[0], trained)[:, None] * trained + bucketed(lines[1], trained)).flatten()
        x = patches.flatten(1).T + tower.embeddings.position_embedding(places)
        return self.network.resampler(tower.post_layernorm(tower.encoder(x[None])[0][0]), rows, columns)

    def features(self, image):
        overview, grid, piece = self._geometry(image)
        tiles = [image.resize(overview, Image.BICUBIC)]
        if grid:
            (columns, rows), (w, h) = grid, piece
            canvas = image.resize((columns * w, rows * h), Image.BICUBIC)
            tiles += [canvas.crop((x * w, y * h, x * w + w, y * h + h)) for y in range(rows) for x in range(columns)]
        return torch.cat([self._encode(tile) for tile in tiles])

    def _written(self, image, number):
        rows, grid = "<unk>" * self.settings.image_feature_size, self._geometry(image)[1]
        text = f"<image>{rows}</image>"
        if self.older:
            return text + ("<slice>" + "\n".join([text * grid[0]] * grid[1]) + "</slice>" if grid else "")
        text += "\n".join([f"<slice>{rows}</slice>" * grid[0]] * grid[1]) if grid else ""
        return f"<image_id>{number}</image_id>{text}" if self.settings.use_image_id else text

    def prompt(self, messages, images):
        turns = [turn | {"content": "\n".join(part.get("text", TAG) for part in turn["content"])} for turn in messages]
        text = self.tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        for number, image in enumerate(images):
            text = text.replace(TAG, self._written(image, number), 1)
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        return [-1 if index == self.tokenizer.unk_token_id else index for index in ids]


def _tokenizer(older):
    markers = ["<unk>", *MARKERS.values()]
    if older:
        others = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", *markers]
        tokenizer = vocabularies.with_bos("<|begin_of_text|>", "<|end_of_text|>", others, vocabularies.LLAMA_TEMPLATE)
    else:
        tokenizer = vocabularies.qwen()
        tokenizer.add_tokens([*markers, *ID_MARKERS.values()], special_tokens=True)
    tokenizer.unk_token = "<unk>"
    return tokenizer


def build(version, folder, *, seed=0, **overrides):
    older = version == "2.5"
    tokenizer = _tokenizer(older)
    # 2.6 is wide enough for two heads in the resampler.
    config = tiny.decoder_config(tokenizer, hidden_size=128 if older else 256, num_attention_heads=4)
    config |= {"model_type": "minicpmv", "version": version, "query_num": QUERIES, "drop_vision_last_layer": older}
    config |= {"vision_config": tiny.TOWER | {"image_size": 112, "num_hidden_layers": 2 + older}} | overrides
    network = Network(config)
    tiny.randomise(network, tokenizer, seed)
    network.resampler.attn.in_proj_weight.data *= 1.6  # so that each query sees patches of its own
    layouts.write_tensors(folder, network.state_dict())
    layouts.write_json(folder / "config.json", config)
    layouts.write_json(folder / "generation_config.json", {"eos_token_id": tokenizer.eos_token_id})
    processor = {"max_slice_nums": 9, "scale_resolution": tiny.TILE, "patch_size": 8, "image_feature_size": QUERIES}
    processor |= {"norm_mean": [0.5, 0.45, 0.4], "norm_std": [0.5, 0.4, 0.45], "use_image_id": not older}
    layouts.write_json(folder / "preprocessor_config.json", processor)
    tokenizer.save_pretrained(folder)
    with layouts.edited_json(folder / "tokenizer_config.json") as saved:
        saved["auto_map"] = {"AutoTokenizer": ["tokenization_minicpmv_fast.MiniCPMVTokenizerFast", None]}
        saved |= {"tokenizer_class": "MiniCPMVTokenizerFast", "chat_template": tokenizer.chat_template}
        saved |= {"pad_token": "!"} if older else {}
    (folder / "chat_template.jinja").unlink()
    return folder


def _released(folder):
    """As openbmb's, which name code of their own. The tensors have that form already."""
    layouts.as_fourth(folder)
    with layouts.edited_json(folder / "config.json") as config:
        older = config["version"] == "2.5"
        config["vision_config"] |= {"model_type": "idefics2" if older else "siglip", "num_hidden_layers": 2}
        config |= {
            "architectures": ["MiniCPMV"],
            "auto_map": {
                "AutoConfig": "configuration_minicpm.MiniCPMVConfig",
                "AutoModel": "modeling_minicpmv.MiniCPMV",
            },
            "batch_vision_input": True,
            "drop_vision_last_layer": False,
            "image_size": tiny.TILE,
            "patch_size": 8,
            "slice_config": {"max_slice_nums": 9, "patch_size": 8, "model_type": "minicpmv"},
            "slice_mode": True,
            "use_cache": not older,
        }
        if older:
            config |= {"attention_bias": False, "mm_use_im_start_end": True, "pretraining_tp": 1, "rope_scaling": None}
        else:
            config |= {"max_window_layers": 2, "sliding_window": 8, "use_sliding_window": False, "use_image_id": True}
        del config["pad_token_id"]
    with layouts.edited_json(folder / "preprocessor_config.json") as processor:
        processor |= {"image_processor_type": "MiniCPMVImageProcessor", "processor_class": "MiniCPMVProcessor"}
        processor |= MARKERS | {"unk": "<unk>", "version": float(config["version"])}
        if older:
            del processor["use_image_id"]
        else:
            processor |= ID_MARKERS | {"slice_mode": True}


VISION = {"minicpmv-2.5": partial(build, "2.5"), "minicpmv-2.6": partial(build, 2.6)}
LAYOUTS = {name: {"released": _released} for name in VISION}
ASSEMBLED = {"minicpmv": Reference}
