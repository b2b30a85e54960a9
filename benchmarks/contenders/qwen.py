"""The makers' qwen-tts, in f32, which is its fastest form on a CPU without bf16."""

from collections.abc import Iterator, Sized

import torch

from benchmarks.contenders import Figures, serve, speech_figures


class QwenTTS:
    def __init__(self, folder: str) -> None:
        import qwen_tts

        self._tts = qwen_tts.Qwen3TTSModel.from_pretrained(folder, dtype=torch.float32)

    def speak(self, text: str, voice: str, frames: int) -> Figures:
        def chunks() -> Iterator[Sized]:
            options = {"x_vector_only_mode": True, "max_new_tokens": frames + 1}
            yield self._tts.generate_voice_clone(text, "English", voice, **options)[0][0]

        return speech_figures(chunks())


if __name__ == "__main__":
    serve(QwenTTS)
