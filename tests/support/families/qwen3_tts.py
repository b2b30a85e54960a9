"""Random Qwen3-TTS checkpoints in the released layout, made and run by the makers' `qwen-tts`.

That needs transformers 4, so its functions here go through `fourth.call`.
"""

import copy
from functools import cache, partial

import numpy as np
import torch
from safetensors.torch import save_file

from tests.support import fourth, layouts, vocabularies

RATE = 24000
VOICE = (np.sin(np.arange(RATE) ** 1.4 / 300) * np.random.default_rng(0).uniform(0.1, 0.4, RATE)).astype(np.float32)
SAMPLING = {"do_sample": True, "temperature": 0.9, "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.05}
SAMPLING |= {"subtalker_dosample": True, "subtalker_temperature": 0.9, "subtalker_top_k": 50, "subtalker_top_p": 1.0}

_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
_LAYERS |= {"intermediate_size": 96, "num_code_groups": 16, "rope_theta": 40.0}
_CONTROLS = ("pad", "bos", "eos_token", "think", "nothink", "think_bos", "think_eos")
_MIMI = {"hidden_size": 16, "intermediate_size": 32, "num_filters": 4, "num_hidden_layers": 1, "upsample_groups": 16}
_MIMI |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_quantizers": 16, "codebook_size": 64}
_MIMI |= {"codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
_SPEAKER = {"enc_dim": 64, "enc_channels": [32, 32, 32, 32, 96], "enc_se_channels": 8, "enc_attention_channels": 8}
_VOCODER = {"codebook_size": 64, "codebook_dim": 16, "latent_dim": 24, "hidden_size": 16, "intermediate_size": 32}
_VOCODER |= {
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "decoder_dim": 64,
}


@torch.no_grad()
def _tensors(model, generator):
    """Fresh codebooks, Snake parameters and layer scales are zero or nearly so, which would hide mistakes."""
    tensors = {}
    for name, weight in model.state_dict().items():
        values = torch.randn(weight.shape, generator=generator)
        if name.endswith(("bias", "alpha", "beta")):
            values *= 0.1
        elif weight.ndim == 1:
            values = 1 + 0.2 * values.clamp(-3, 3)
        elif "embedding" not in name:
            is_transposed = ".block.1.conv" in name or (".0.conv.weight" in name and "upsample" in name)
            values *= (2 * len(weight) if is_transposed else weight[0].numel()) ** -0.5
            values *= 1.6 if name.endswith(("q_proj.weight", "k_proj.weight")) else 0.3 if "conv2" in name else 1
        tensors[name] = values * 0.05 if name.startswith("decoder.decoder.6.") else values  # off the clamp
    return tensors


def build(
    folder, *, kind="base", size="1b7", talker=(), predictor=(), speaker=_SPEAKER, vocoder=_VOCODER, dtype=torch.float32
):
    from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
    from qwen_tts.core.tokenizer_12hz.modeling_qwen3_tts_tokenizer_v2 import (
        Qwen3TTSTokenizerV2Config,
        Qwen3TTSTokenizerV2Model,
    )

    folder.mkdir(exist_ok=True)
    tokenizer, sounds = vocabularies.qwen(), vocoder["codebook_size"]
    assert len(tokenizer.encode("<|im_start|>assistant\n")) == 3, "the reference slices its prompt at fixed places"
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.json").unlink()
    voices = {"ryan": sounds + 30, "dylan": sounds + 31} if kind == "custom_voice" else {}
    talker = _LAYERS | {"hidden_size": 64, "text_hidden_size": 48, "text_vocab_size": len(tokenizer) + 3} | dict(talker)
    pairs = talker["head_dim"] // 2
    talker |= {f"codec_{name}_id": sounds + 6 + index for index, name in enumerate(_CONTROLS)} | {
        "vocab_size": sounds + 1024,
        "rope_scaling": {"rope_type": "default", "interleaved": True, "mrope_section": [pairs - 10, 5, 5]},
        "codec_language_id": {"english": sounds + 20, "chinese": sounds + 21, "beijing_dialect": sounds + 22},
        "spk_id": voices,
        "spk_is_dialect": {name: name == "dylan" and "beijing_dialect" for name in voices},
        "code_predictor_config": _LAYERS | {"vocab_size": sounds, "hidden_size": 48} | dict(predictor),
    }
    config = {"model_type": "qwen3_tts", "tts_model_type": kind, "tts_model_size": size, "talker_config": talker}
    config |= {"tokenizer_type": "qwen3_tts_tokenizer_12hz", "speaker_encoder_config": speaker}
    config |= {f"tts_{name}_token_id": len(tokenizer) + index for index, name in enumerate(("pad", "bos", "eos"))}
    codec = {"model_type": "qwen3_tts_tokenizer_12hz", "encoder_config": _MIMI, "decoder_config": vocoder}
    generator = torch.Generator().manual_seed(0)
    with torch.device("meta"):
        model = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**copy.deepcopy(config)))
        coder = Qwen3TTSTokenizerV2Model(Qwen3TTSTokenizerV2Config(**copy.deepcopy(codec)))
    tensors = {name: values.to(dtype) for name, values in _tensors(model, generator).items()}
    tensors["talker.codec_head.weight"][talker["codec_eos_token_id"]] = 0  # so it talks on
    (inner := folder / "speech_tokenizer").mkdir()
    for place, settings, values in ((folder, config, tensors), (inner, codec, _tensors(coder, generator))):
        layouts.write_json(place / "config.json", settings)
        save_file(values, place / "model.safetensors", layouts.METADATA)
    layouts.write_json(folder / "generation_config.json", SAMPLING | {"max_new_tokens": 8192})
    extractor = {"feature_extractor_type": "EncodecFeatureExtractor", "feature_size": 1, "sampling_rate": RATE}
    layouts.write_json(inner / "preprocessor_config.json", extractor)
    return folder


@cache
def load(folder):
    import qwen_tts

    return qwen_tts.Qwen3TTSModel.from_pretrained(str(folder), dtype=torch.float32)


def speaker_embedding(folder, samples):
    return load(folder).model.extract_speaker_embedding(samples, RATE).numpy()


def greedy(folder, method, *arguments, **options):
    """The reference's codes and samples."""
    tts, codes = load(folder), []
    decode = type(tts.model.speech_tokenizer).decode

    def watched(batch):
        codes.append(batch[0]["audio_codes"].numpy())
        return decode(tts.model.speech_tokenizer, batch)

    tts.model.speech_tokenizer.decode = watched
    [samples], _ = getattr(tts, method)(*arguments, do_sample=False, subtalker_dosample=False, **options)
    return codes[0], samples


OTHERS = {
    "qwen3_tts": partial(fourth.call, build, size="0b6", predictor={"hidden_size": 64}),
    "qwen3_tts-custom": partial(fourth.call, build, kind="custom_voice"),
}
