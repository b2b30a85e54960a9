"""faster-whisper, set to do the same work as the others: greedy, with no fallback and no earlier text."""

from faster_whisper import BatchedInferencePipeline, WhisperModel

from benchmarks.contenders import Figures, serve


class FasterWhisper:
    def __init__(self, folder: str, threads: int) -> None:
        self._model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=threads)

    def transcribe(self, path: str) -> Figures:
        segments, _ = self._model.transcribe(path, "en", beam_size=1, temperature=0, condition_on_previous_text=False)
        return {"answer": "".join(segment.text for segment in segments)}

    def transcribe_quickly(self, path: str) -> Figures:
        batched = BatchedInferencePipeline(self._model)
        segments, _ = batched.transcribe(path, "en", beam_size=1, temperature=0, without_timestamps=False)
        return {"answer": "".join(segment.text for segment in segments)}


if __name__ == "__main__":
    serve(FasterWhisper)
