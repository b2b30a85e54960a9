"""Yi-VL: a Llama with a tower and a projector among its tensors, and the tower's settings in a subfolder."""

import json

import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from tests.support import layouts, reference, tiny, vocabularies

VIT = "vit/clip-vit-H-14-laion2B-s32B-b79K-yi-vl-6B-448"
PICTURE = "<image_placeholder>"
SYSTEM = (
    "This is a chat between an inquisitive human and an AI assistant. Assume the role of the AI assistant. "
    "Read all the images carefully, and respond to the human's questions with informative, helpful, detailed and "
    "polite answers. 这是一个好奇的人类和一个人工智能助手之间的对话。假设你扮演这个AI助手的角色。"
    "仔细阅读所有的图像，并对人类的问题做出信息丰富、有帮助、详细的和礼貌的回答。"
)
SIGHT = {
    "model_type": "llava",
    "architectures": ["LlavaLlamaForCausalLM"],
    "image_aspect_ratio": "pad",
    "mm_projector_type": "mlp2x_gelu_Norm",
    "mm_use_im_patch_token": False,
    "mm_use_im_start_end": False,
    "mm_vision_select_feature": "patch",
    "mm_vision_select_layer": -2,
    "mm_vision_tower": f"./{VIT}",
}


def laion_processor(side):
    """In the old form of the CLIP that the tower began as."""
    colours = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
    steps = dict.fromkeys(["do_center_crop", "do_normalize", "do_resize"], True) | {"resample": 3}
    return colours | steps | {"feature_extractor_type": "CLIPFeatureExtractor", "size": side, "crop_size": side}


def pixel_values(image, processor, pads):
    if pads:
        side = max(image.size)
        square = Image.new("RGB", (side, side), tuple(int(255 * mean) for mean in processor.image_mean))
        square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        image = square
    return processor(image, input_data_format="channels_last", return_tensors="pt").pixel_values


def _model(text, tower):
    model, hidden = tf.LlamaForCausalLM(text), text.hidden_size
    model.model.vision_tower = nn.ModuleDict({"vision_tower": tiny.named_tower(tf.CLIPVisionModel(tower))})
    first, second = ([nn.Linear(size, hidden), nn.LayerNorm(hidden)] for size in (tower.hidden_size, hidden))
    model.model.mm_projector = nn.Sequential(*first, nn.GELU(), *second)
    return model.eval()


def build(folder, *, seed=0, **overrides):
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=vocabularies.sentencepiece(["<|startoftext|>", "<|endoftext|>"], prefix_space=False),
        bos_token="<|startoftext|>",
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        model_input_names=["input_ids", "attention_mask"],
    )
    tower = tf.CLIPVisionConfig(**tiny.TOWER | {"num_hidden_layers": 3, "hidden_act": "gelu"})
    model = _model(tf.LlamaConfig(**tiny.decoder_config(tokenizer)), tower)
    tiny.randomise(model, tokenizer, seed)
    model.bfloat16().float().save_pretrained(folder)  # so that the released layout's bf16 loses nothing
    tokenizer.save_pretrained(folder)
    tower.save_pretrained(folder / VIT)
    tf.CLIPImageProcessorPil(size=tiny.TILE, crop_size=tiny.TILE).save_pretrained(folder / VIT)
    with layouts.edited_json(folder / "config.json") as config:
        config |= SIGHT | {"mm_hidden_size": tower.hidden_size} | overrides
    return folder


class YiVL(reference.Assembled):
    def __init__(self, folder):
        self.config = config = json.loads((folder / "config.json").read_bytes())
        text = tf.LlamaConfig(**{key: value for key, value in config.items() if key not in SIGHT})
        self.decoder = _model(text, tf.CLIPVisionConfig.from_pretrained(folder / VIT))
        self.decoder.load_state_dict(load_file(folder / "model.safetensors"))
        self.tokenizer = tf.PreTrainedTokenizerFast.from_pretrained(folder)
        self.processor = tf.CLIPImageProcessorPil.from_pretrained(folder / VIT)

    def features(self, image):
        config, body = self.config, self.decoder.model
        pixels = pixel_values(image, self.processor, config["image_aspect_ratio"] == "pad")
        states = body.vision_tower.vision_tower.vision_model(pixels, output_hidden_states=True).hidden_states
        first = {"patch": 1, "cls_patch": 0}[config["mm_vision_select_feature"]]
        return body.mm_projector(states[config["mm_vision_select_layer"]][0, first:])

    def prompt(self, messages, images):
        text = f"{SYSTEM}\n\n### "
        for turn in messages:
            content = "".join(part.get("text", f"{PICTURE}\n") for part in turn["content"])
            text += f"{'Human' if turn['role'] == 'user' else 'Assistant'}: {content}\n### "
        ids, *others = (self.tokenizer(piece).input_ids for piece in f"{text}Assistant:".split(PICTURE))
        for image, following in zip(images, others, strict=True):
            ids += [-1] * len(self.features(image)) + following
        return ids


def _released(folder):
    """As 01-ai/Yi-VL-34B: pickled shards, a whole CLIP's config, and the chat template of another model."""
    layouts.as_fourth(folder)
    tensors = {name: tensor.bfloat16() for name, tensor in layouts.read_tensors(folder).items()}
    tensors["model.vision_tower.vision_tower.vision_model.embeddings.position_ids"] = torch.arange(65).expand(1, -1)
    shards = {name: f"pytorch_model-{index % 2 + 1:05}-of-00002.bin" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        torch.save({name: tensor for name, tensor in tensors.items() if shards[name] == shard}, folder / shard)
    layouts.write_json(folder / "pytorch_model.bin.index.json", {"metadata": {}, "weight_map": shards})
    with layouts.edited_json(folder / "config.json") as config:
        for key in ("dtype", "head_dim", "mlp_bias", "attention_dropout"):
            del config[key]
        config["torch_dtype"] = "bfloat16"
    tower = json.loads((folder / VIT / "config.json").read_bytes())
    layouts.write_json(folder / VIT / "config.json", {"model_type": "clip", "text_config": {}, "vision_config": tower})
    layouts.write_json(folder / VIT / "preprocessor_config.json", laion_processor(tiny.TILE))
    with layouts.edited_json(folder / "tokenizer_config.json") as tokenizer:
        tokenizer["chat_template"] = vocabularies.QWEN_TEMPLATE


VISION = {"yi_vl": build}
LAYOUTS = {"yi_vl": {"released": _released}}
ASSEMBLED = {"yi_vl": YiVL}
