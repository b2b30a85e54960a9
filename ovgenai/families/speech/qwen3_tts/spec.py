"""The graphs of a Qwen3-TTS checkpoint."""

from pathlib import Path

import openvino as ov

from ovgenai.families.base import ModelSpec
from ovgenai.families.speech.qwen3_tts.script import RATE, Script
from ovgenai.families.speech.qwen3_tts.speaker import speaker_encoder
from ovgenai.families.speech.qwen3_tts.talker import Predictor, Talker
from ovgenai.families.speech.qwen3_tts.vocoder import Vocoder
from ovgenai.graphs.weights import Weights
from ovgenai.package.manifest import DECODER, EMBEDDINGS, PREDICTOR, SPEAKER_ENCODER, SPEECH, VOCODER
from ovgenai.settings import Settings

CODEC_FOLDER = "speech_tokenizer"


class Qwen3TTS(ModelSpec):
    task = SPEECH
    unused_tensors = r"^encoder\.|^decoder\.quantizer\.rvq_(first|rest)\.input_proj\."  # they turn audio into codes

    def __init__(self, folder: Path) -> None:
        self._config = Settings.read(folder / "config.json")
        codec = Settings.read(folder / CODEC_FOLDER / "config.json")
        self._config.choice("tokenizer_type", "qwen3_tts_tokenizer_12hz")
        codec.choice("output_sample_rate", RATE)
        talker = self._config.section("talker_config")
        script = Script(self._config)
        self._talker = Talker(talker)
        self._predictor = Predictor(talker.section("code_predictor_config"), self._talker, script.groups)
        self._vocoder = Vocoder(codec.section("decoder_config"), script.groups, self._predictor.vocab_size)
        self.decoder_config = self._talker.decoder_config
        self.components = (EMBEDDINGS, DECODER, PREDICTOR, VOCODER, *[SPEAKER_ENCODER] * script.clones)

    def graph(self, component: str, weights: Weights) -> ov.Model:
        if component == EMBEDDINGS:
            return self._talker.embedder(weights / "talker")
        if component == DECODER:
            return self._talker.decoder(weights / "talker", takes_ids=False)
        if component == PREDICTOR:
            return self._predictor.frame(weights / "talker")
        if component == VOCODER:
            return self._vocoder.graph((weights / "decoder").at_least("f16"))
        config = self._config.section("speaker_encoder_config")
        return speaker_encoder(config, weights / "speaker_encoder", self._talker.hidden_size)
