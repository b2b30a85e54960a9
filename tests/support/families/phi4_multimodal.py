"""Phi-4-multimodal in transformers' layout, driven as the makers drive it: Pillow's resize, and a LoRA by mode."""

import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import transformers as tf
from peft import LoraConfig, PeftModel
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers.models.phi4_multimodal import image_processing_phi4_multimodal as processing

from tests.support import layouts, reference, tiny, vocabularies

IMAGE, AUDIO = "<|endoftext10|>", "<|endoftext11|>"
TEMPLATE = """\
{%- for turn in messages -%}{{- '<|' + turn.role + '|>' + turn.content + '<|end|>' -}}{%- endfor -%}
{{- '<|assistant|>' if add_generation_prompt else eos_token -}}
"""
TARGETS = r"layers.*((self_attn\.(qkv|o)_proj)|(mlp\.(gate_up|down)_proj))"
LORAS = {"vision": {"r": 4, "lora_alpha": 8}, "speech": {"r": 6, "lora_alpha": 9}}
EARS = {"hidden_size": 32, "intermediate_size": 48, "num_blocks": 2, "num_attention_heads": 4}
EARS |= {"ext_pw_out_channel": 32, "depthwise_separable_out_channel": 32, "nemo_conv_channels": 8}
EARS |= {"bias_max_distance": 20}
# A prompt with long audio is past the switch, and the others stay short of it.
DECODER = tiny.LONGROPE | {"original_max_position_embeddings": 512, "partial_rotary_factor": 0.75}


def _tokenizer():
    roles = [f"<|{name}|>" for name in ("system", "user", "assistant", "end")]
    backend = vocabularies.train(["<|endoftext|>", IMAGE, AUDIO, *roles], split=r"\w+|\W")
    return tf.GPT2TokenizerFast(tokenizer_object=backend, pad_token="<|endoftext|>", chat_template=TEMPLATE)


@torch.no_grad()
def build(folder, *, seed=2, **overrides):
    tokenizer = _tokenizer()
    image, audio = tokenizer.convert_tokens_to_ids([IMAGE, AUDIO])
    config = tf.Phi4MultimodalConfig(
        vision_config=tiny.TOWER | {"num_hidden_layers": 3, "crop_size": tiny.TILE, "image_token_id": image},
        audio_config=EARS | {"audio_token_id": audio},
        **tiny.decoder_config(tokenizer, **DECODER | {"tie_word_embeddings": True} | overrides),
    )
    model, generator = tf.Phi4MultimodalForCausalLM(config), torch.Generator().manual_seed(seed)
    tiny.randomise(model, tokenizer, seed)
    ears = model.model.embed_tokens_extend.audio_embed.encoder
    ears.encoder_embedding.global_mean.normal_(17, 1, generator=generator)
    ears.encoder_embedding.global_invstd.uniform_(0.3, 0.6, generator=generator)
    ears.relative_attention_bias_layer.bias_values.weight.normal_(generator=generator)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    size = {"height": tiny.TILE, "width": tiny.TILE}
    images = tf.Phi4MultimodalImageProcessor(size=size, patch_size=tiny.TOWER["patch_size"], dynamic_hd=6)
    layouts.write_json(
        folder / "preprocessor_config.json", tf.Phi4MultimodalFeatureExtractor().to_dict() | images.to_dict()
    )
    for mode, settings in LORAS.items():
        LoraConfig(**settings, target_modules=f"model.{TARGETS}").save_pretrained(folder / f"{mode}-lora")
        factors, rank = {}, settings["r"]
        for name, module in model.named_modules():
            if re.fullmatch(f"model.{TARGETS}", name):
                outputs, inputs = module.weight.shape
                factors[f"{name}.lora_A.weight"] = torch.randn(rank, inputs, generator=generator) * inputs**-0.5
                factors[f"{name}.lora_B.weight"] = torch.randn(outputs, rank, generator=generator) * 0.1
        save_file(factors, folder / f"{mode}-lora" / "adapter_model.safetensors")
    return folder


def _pillow_resize(planes, size):
    resized = Image.fromarray(planes.permute(1, 2, 0).numpy()).resize(size[::-1], Image.BILINEAR)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


class Phi4Multimodal(reference.Assembled):
    def __init__(self, folder):
        # With SDPA, transformers' vision tower is causal whenever no patch is masked.
        self.model = tf.Phi4MultimodalForCausalLM.from_pretrained(folder, attn_implementation="eager")
        self.embedding, self.tokenizer = self.model.model.embed_tokens_extend, tf.AutoTokenizer.from_pretrained(folder)
        self.images = tf.Phi4MultimodalImageProcessor.from_pretrained(folder)
        self.ears = tf.Phi4MultimodalFeatureExtractor.from_pretrained(folder)
        self.peft = PeftModel(self.model, LoraConfig.from_pretrained(Path(folder, "vision-lora")), "vision")
        self.peft.add_adapter("speech", LoraConfig.from_pretrained(Path(folder, "speech-lora")))
        for mode in LORAS:
            factors = load_file(Path(folder, f"{mode}-lora", "adapter_model.safetensors"))
            factors = {name.replace(".weight", f".{mode}.weight"): tensor for name, tensor in factors.items()}
            assert not self.model.load_state_dict(factors, strict=False).unexpected_keys
        self.peft.eval()

    def _pixels(self, images):
        """The inputs, and each picture's tokens: the processor's count has the released tower's size built in."""
        with patch.object(processing, "tvF", SimpleNamespace(resize=_pillow_resize, pad=processing.tvF.pad)):
            inputs = dict(self.images(images, return_tensors="pt"))
        side = self.images.size["height"] // self.images.patch_size // 2
        return inputs, [int(count) - 16 * 17 + side * (side + 1) for count in inputs.pop("num_img_tokens")]

    def features(self, image):
        inputs, [count] = self._pixels([image])
        ids = torch.full((1, count), self.embedding.image_token_id)
        return self.embedding(ids, torch.zeros(1, count, self.model.config.hidden_size), **inputs)[0]

    def _sounds(self, audios):
        return dict(self.ears(list(audios), sampling_rate=16000, return_tensors="pt"))

    @torch.no_grad()
    def audio_features(self, samples, mode):
        inputs = self._sounds([samples])
        ids = torch.full((1, int(inputs["audio_embed_sizes"])), self.embedding.audio_token_id)
        rows = torch.zeros(*ids.shape, self.model.config.hidden_size)
        return self.embedding.audio_embed(ids, rows, **inputs, audio_projection_mode=mode)[0].numpy()

    def _each_alone(self):
        """transformers' mask does not hide the padding of a batch's shorter recordings."""
        encoder = self.embedding.audio_embed.encoder
        forward = encoder.forward

        def alone(features, mask):
            rows = [forward(one[None, seen], None)[0] for one, seen in zip(features, mask, strict=True)]
            return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

        return patch.object(encoder, "forward", alone)

    @torch.no_grad()
    def greedy(self, messages, images, max_new_tokens, audios=()):
        inputs, seen = self._pixels(images) if images else ({}, [])
        inputs |= self._sounds(audios) if audios else {}
        counts = {"image": iter(seen), "audio": iter(inputs.get("audio_embed_sizes", []))}

        def written(part):
            kind = part["type"]
            return part["text"] if kind == "text" else {"image": IMAGE, "audio": AUDIO}[kind] * int(next(counts[kind]))

        turns = [turn | {"content": "".join(map(written, turn["content"]))} for turn in messages]
        inputs |= self.tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        self.peft.set_adapter("vision" if images else "speech")
        with (
            nullcontext() if images or audios else self.peft.disable_adapter(),
            self._each_alone() if len(set(map(len, audios))) > 1 else nullcontext(),
        ):
            answer = reference.greedy_from(self.model, self.tokenizer, inputs, max_new_tokens)
        return replace(answer, visual_tokens=sum(seen))


_RELEASED_NAMES = {
    r"(feed_forward_\w+)\.gate_up_proj": r"\1.net.0.linear",
    r"(feed_forward_\w+)\.down_proj": r"\1.net.2",
    r"(encoders\.\d+\.self_attn)\.([qkv])_proj": r"\1.linear_\2",
    r"(encoders\.\d+\.self_attn)\.o_proj": r"\1.linear_out",
    "img_projection_up": "img_projection.0",
    "img_projection_down": "img_projection.2",
    "global_img_feature_extensor": "glb_GN",
    "sub_img_feature_extensor": "sub_GN",
    "up_proj_for_speech": "audio_projection.speech.0",
    "down_proj_for_speech": "audio_projection.speech.2",
    "up_proj_for_vision_speech": "audio_projection.vision.0",
    "down_proj_for_vision_speech": "audio_projection.vision.2",
    rf"^model\.{TARGETS}": r"\g<0>.base_layer",
}
RELEASED = {
    "architectures": ["Phi4MMForCausalLM"],
    "model_type": "phi4mm",
    "auto_map": {"AutoConfig": "configuration_phi4mm.Phi4MMConfig", "AutoTokenizer": "Xenova/gpt-4o"},
    **{"img_processor": None, "lm_head_bias": False, "mlp_bias": False, "sliding_window": 262144},
    "audio_processor": {
        "name": "cascades",
        "config": {
            **{"attention_dim": 32, "attention_heads": 4, "linear_units": 48, "num_blocks": 2, "input_size": 80},
            **{"activation": "swish", "conv_activation": "swish", "conv_glu_type": "swish", "input_layer": "nemo_conv"},
            **{"batch_norm": False, "bias_in_glu": True, "causal": True, "cnn_layer_norm": True},
            **{"chunk_size": -1, "left_chunk": 18, "kernel_size": 3, "ext_pw_kernel_size": 1, "time_reduction": 8},
            **{"depthwise_multiplier": 1, "depthwise_seperable_out_channel": 32, "ext_pw_out_channel": 32},
            "nemo_conv_settings": {"conv_channels": 8},
            "relative_attention_bias_args": {"t5_bias_max_distance": 20, "type": "t5"},
        },
    },
    "embd_layer": {
        "embedding_cls": "image_audio",
        "audio_embd_layer": {
            **{"compression_rate": 8, "downsample_rate": 1, "embedding_cls": "audio", "projection_cls": "mlp"},
            **{"use_conv_downsample": False, "use_qformer": False},
        },
        "image_embd_layer": {
            **{"crop_size": tiny.TILE, "embedding_cls": "tune_image", "hd_transform_order": "sub_glb"},
            **{"image_token_compression_cls": "avg_pool_2d", "projection_cls": "mlp"},
            **{"use_hd_transform": True, "with_learnable_separator": True},
        },
    },
    **{f"{mode}_lora": settings | {"dp": 0.0, "layer": TARGETS} for mode, settings in LORAS.items()},
}


def _released(folder):
    """As microsoft/Phi-4-multimodal-instruct. The makers' code has the tower's sizes built in; here they are stated."""

    def renamed(name):
        for pattern, replacement in _RELEASED_NAMES.items():
            name = re.sub(pattern, replacement, name)
        return name

    layouts.as_fourth(folder)
    tensors = {renamed(name): tensor for name, tensor in layouts.read_tensors(folder).items()}
    for mode in LORAS:
        factors = load_file(folder / f"{mode}-lora" / "adapter_model.safetensors")
        tensors |= {name.replace(".weight", f".{mode}.weight"): factors.pop(name).clone() for name in list(factors)}
        shutil.rmtree(folder / f"{mode}-lora")
    layouts.write_tensors(folder, tensors)
    with layouts.edited_json(folder / "config.json") as config:
        del config["audio_config"]
        config |= RELEASED | {"vision_config": tiny.TOWER | {"num_hidden_layers": 3}}
    processor = {"audio_compression_rate": 8, "audio_downsample_rate": 1, "audio_feat_stride": 1, "dynamic_hd": 6}
    layouts.write_json(folder / "preprocessor_config.json", processor | {"processor_class": "Phi4MMProcessor"})


VISION = {"phi4_multimodal": build}
LAYOUTS = {"phi4_multimodal": {"released": _released}}
ASSEMBLED = {"phi4_multimodal": Phi4Multimodal}
