"""Rewrite a tiny checkpoint into the other forms in which checkpoints are found."""

import json
import re
import shutil
from contextlib import contextmanager
from functools import partial

METADATA = {"format": "pt"}
_GENERIC_TOKENIZER = "PreTrainedTokenizerFast"


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")


@contextmanager
def edited_json(path):
    content = json.loads(path.read_text(encoding="utf-8"))
    yield content
    write_json(path, content)


def read_tensors(folder):
    """Copies the tensors and removes their file, which could not be overwritten while it is mapped."""
    from safetensors.torch import load_file

    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return tensors


def write_tensors(folder, tensors, file="model.safetensors"):
    from safetensors.torch import save_file

    save_file(tensors, folder / file, METADATA)


def rename_tensors(folder, renamed):
    write_tensors(folder, {renamed(name): tensor for name, tensor in read_tensors(folder).items()})


def _fourth_rope(config):
    rope = config.pop("rope_parameters", None)
    if not rope or (rope.get("rope_type") == "axial" and config["model_type"] != "pixtral"):
        return
    if "full_attention" in rope:
        config["rope_local_base_freq"], rope = rope["sliding_attention"]["rope_theta"], rope["full_attention"]
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if "original_max_position_embeddings" in config:  # Phi-3's states it there, and names the kind by the older key
        rope = {key: value for key, value in rope.items() if key not in ("rope_type", *config)}
    if config["model_type"] != "pixtral":
        config["rope_scaling"] = rope if rope.keys() - {"rope_type"} else None


def as_fourth(folder):
    """As transformers 4 saves it, which is how nearly all checkpoints were released."""
    with edited_json(folder / "config.json") as config:
        for section in (config, config.get("text_config", {}), config.get("vision_config", {})):
            _fourth_rope(section)
        config["transformers_version"] = "4.57.6"
        if "_pad_token_id" in config:
            config["pad_token_id"] = config.pop("_pad_token_id")
    with edited_json(folder / "tokenizer_config.json") as tokenizer:
        tokenizer.pop("backend", None)
        tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens", [])
        tokenizer["tokenizer_class"] = tokenizer["tokenizer_class"].replace("TokenizersBackend", _GENERIC_TOKENIZER)
        special = {name: token for name, token in tokenizer.items() if name.endswith("_token") and token}
        write_json(folder / "special_tokens_map.json", special)
    if (folder / "processor_config.json").exists():
        with edited_json(folder / "processor_config.json") as joined:
            for kind, prefix in (("image_processor", ""), ("video_processor", "video_")):
                if kind in joined:
                    write_json(folder / f"{prefix}preprocessor_config.json", joined.pop(kind))
    if config.get("vision_config", {}).get("model_type") in ("clip_vision_model", "siglip_vision_model"):
        rename_tensors(folder, partial(re.sub, r"^vision_tower\.", "vision_tower.vision_model."))


def nest_modules(folder):
    """Tensors named after transformers' modules. It saves them under older names itself."""

    def renamed(name):
        name = name.replace("language_model.model.", "language_model.").replace("language_model.lm_head", "lm_head")
        return name if name.startswith("lm_head") else f"model.{name}"

    rename_tensors(folder, renamed)


def template_in_json(folder):
    template = (folder / "chat_template.jinja").read_text(encoding="utf-8")
    write_json(folder / "chat_template.json", {"chat_template": template})
    with edited_json(folder / "tokenizer_config.json") as tokenizer:
        tokenizer["chat_template"] = template
    (folder / "chat_template.jinja").unlink()


def _cast(dtype, folder):
    import torch

    write_tensors(folder, {name: tensor.to(getattr(torch, dtype)) for name, tensor in read_tensors(folder).items()})
    with edited_json(folder / "config.json") as config:
        config["dtype"] = dtype


def _shard(folder, count=3):
    tensors, files = read_tensors(folder), {}
    for index in range(count):
        file, names = f"model-{index + 1:05}-of-{count:05}.safetensors", sorted(tensors)[index::count]
        write_tensors(folder, {name: tensors[name] for name in names}, file)
        files |= dict.fromkeys(names, file)
    metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    write_json(folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": files})


def _tie(folder):
    write_tensors(folder, {name: tensor for name, tensor in read_tensors(folder).items() if "lm_head" not in name})
    with edited_json(folder / "config.json") as config:
        config["tie_word_embeddings"] = config.get("text_config", config)["tie_word_embeddings"] = True


def _rename_qwen(folder, vision, text):
    def renamed(name):
        tower, rest = re.fullmatch(r"(?:model\.)?(visual\.|language_model\.)?(.*)", name).groups()
        return name if rest.startswith("lm_head") else (vision if tower == "visual." else text) + rest

    rename_tensors(folder, renamed)


def _defaults(model_type):
    import transformers

    return transformers.AutoConfig.for_model(model_type).to_dict()


def without_defaults(values, defaults):
    return {key: value for key, value in values.items() if key not in defaults or defaults[key] != value}


def _qwen_released(folder):
    """As Qwen published them: a flat config, pixel limits without `size`, templates in JSON and no video file."""
    as_fourth(folder)
    _rename_qwen(folder, "visual.", "model.")
    with edited_json(folder / "config.json") as config:
        defaults = _defaults(config["model_type"])
        flat = without_defaults(config["text_config"], defaults["text_config"])
        flat |= {key: value for key, value in config.items() if key.endswith("_token_id") and value is not None}
        tower = without_defaults(config["vision_config"], defaults["vision_config"])
        flat |= {
            "architectures": config["architectures"],
            "model_type": config["model_type"],
            "rope_scaling": {"type": "mrope", "mrope_section": flat["rope_scaling"]["mrope_section"]},
            "sliding_window": 8,  # stated, but switched off: short here so that obeying it would show
            "use_sliding_window": False,
            "tie_word_embeddings": config["tie_word_embeddings"],
            "torch_dtype": config["dtype"],
            "transformers_version": "4.41.2",
            "vision_config": tower | {"in_chans": 3, "spatial_patch_size": config["vision_config"]["patch_size"]},
        }
        config.clear()
        config |= {key: value for key, value in flat.items() if key not in ("dtype", "layer_types")}
    with edited_json(folder / "preprocessor_config.json") as processor:
        processor |= {"min_pixels": processor["size"]["shortest_edge"], "max_pixels": processor["size"]["longest_edge"]}
        for key in [key for key in processor if key.startswith(("do_", "size", "resample", "rescale_factor"))]:
            del processor[key]
    template_in_json(folder)
    (folder / "video_preprocessor_config.json").unlink()


def _qwen_nested(folder):
    """Tensors named after transformers' modules."""
    _rename_qwen(folder, "model.visual.", "model.language_model.")


def _gpt2_released(folder):
    """No `transformer.` before the names, and each layer's causal mask saved as a tensor."""
    import torch

    tensors = {name.removeprefix("transformer."): tensor for name, tensor in read_tensors(folder).items()}
    with edited_json(folder / "config.json") as config:
        masks = {f"h.{index}.attn.bias": torch.ones(1, 1, 8, 8).tril() for index in range(config["n_layer"])}
    write_tensors(folder, tensors | masks)
    _drop_defaults(folder)


def _drop_defaults(folder):
    as_fourth(folder)
    with edited_json(folder / "config.json") as config:
        kept = without_defaults(config, _defaults(config["model_type"]))
        kept["model_type"] = config["model_type"]
        config.clear()
        config |= kept


def _gemma_released(folder):
    """A pattern in place of `layer_types`."""
    _drop_defaults(folder)
    with edited_json(folder / "config.json") as config:
        config["sliding_window_pattern"] = config.pop("layer_types").index("full_attention") + 1
        config.pop("_sliding_window_pattern", None)


COMMON = {"fourth": as_fourth}
COMMON |= {"bf16": partial(_cast, "bfloat16"), "f16": partial(_cast, "float16"), "sharded": _shard, "tied": _tie}
QWEN_VL = {"released": _qwen_released, "nested": _qwen_nested}
TEXT = {"gpt2-released": _gpt2_released, "gemma-released": _gemma_released}
LAYOUTS = COMMON | QWEN_VL | TEXT
SAME_WEIGHTS = {"fourth", "sharded", "released", "nested"}


def available(name):
    """The layouts that apply to the tiny checkpoint of this name."""
    return list(COMMON | QWEN_VL if name in ("qwen2_vl", "qwen2_5_vl") else COMMON)


def rewrite(source, target, *layouts):
    """Copy a checkpoint and apply the layouts, names or functions, in turn; "sharded" must come last."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    for layout in layouts:
        LAYOUTS.get(layout, layout)(target)
    return target
