"""transformers' Whisper in f32, greedy."""

import librosa
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from benchmarks.contenders import Figures, serve


class HuggingFaceWhisper:
    def __init__(self, folder: str) -> None:
        self._processor = WhisperProcessor.from_pretrained(folder)
        self._model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)

    def transcribe_as_usual(self, path: str) -> Figures:
        samples, rate = librosa.load(path, sr=16_000)
        [ids] = self._model.generate(**self._processor(samples, sampling_rate=rate, return_tensors="pt"))
        return {"answer": self._processor.decode(ids, skip_special_tokens=True)}


if __name__ == "__main__":
    serve(HuggingFaceWhisper)
