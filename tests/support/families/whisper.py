"""A tiny Whisper with 128 mels and a window of two seconds. Tests that only want its sound import no torch."""

import numpy as np

_CONTROLS = "endoftext startoftranscript en de translate transcribe startoflm startofprev nospeech notimestamps"
CHIRP = (0.3 * np.sin(np.arange(25000) ** 1.7 / 1500) + np.random.default_rng(0).normal(0, 0.01, 25000)).astype("f")
PLAIN = {"fallback_temperatures": (), "max_new_tokens": 16, "vad_filter": False}


def expected_tokens(folder, **options):
    import transformers as tf

    features = tf.AutoFeatureExtractor.from_pretrained(folder)(CHIRP, sampling_rate=16000, return_tensors="pt")
    model = tf.WhisperForConditionalGeneration.from_pretrained(folder)
    return model.generate(features.input_features, max_new_tokens=16, **options)[0].tolist()


def build(folder):
    import torch
    import transformers as tf

    from tests.support import tiny, vocabularies

    backend = vocabularies.train([f"<|{name}|>" for name in _CONTROLS.split()])
    backend.add_tokens([f"<|{step / 50:.2f}|>" for step in range(101)])
    tokenizer, index = (
        tf.WhisperTokenizerFast(tokenizer_object=backend),
        lambda name: backend.token_to_id(f"<|{name}|>"),
    )
    ids = {f"{kind}_token_id": index("endoftext") for kind in ("bos", "eos", "pad")}
    ids |= {"decoder_start_token_id": index("startoftranscript"), "begin_suppress_tokens": [index("endoftext")]}
    sides = {"layers": 2, "attention_heads": 4, "ffn_dim": 96}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sides.items()}
    sizes |= {"d_model": 64, "num_mel_bins": 128, "max_source_positions": 100, "max_target_positions": 48}
    model = tf.WhisperForConditionalGeneration(tf.WhisperConfig(vocab_size=len(tokenizer), **sizes, **ids))
    with torch.no_grad():
        tiny.randomise(model, tokenizer, 0)
        model.model.decoder.embed_positions.weight *= 12  # or what it hears would drown out where it is
    model.generation_config = tf.GenerationConfig(
        **ids,
        max_length=48,
        forced_decoder_ids=[[1, None], [2, index("transcribe")]],
        is_multilingual=True,
        no_timestamps_token_id=index("notimestamps"),
        lang_to_id={f"<|{code}|>": index(code) for code in ("en", "de")},
        task_to_id={task: index(task) for task in ("translate", "transcribe")},
        alignment_heads=[[1, 0], [1, 3]],
    )
    for part in (model, tokenizer, tf.WhisperFeatureExtractor(feature_size=128, chunk_length=2)):
        part.save_pretrained(folder)
    return folder


OTHERS = {"whisper": build}
