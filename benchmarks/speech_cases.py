"""The cases about transcription, on whisper-base and speech from espeak-ng."""

import re
from difflib import SequenceMatcher
from pathlib import Path

from benchmarks import models
from benchmarks.harness import Settings, race, started
from benchmarks.models import WHISPER
from benchmarks.names import FASTER_WHISPER, GENAI, OURS, THEIR_GRAPHS
from benchmarks.processes import ChildError, Sample, Worker
from benchmarks.report import Result, Results
from tests.support import sounds

_SENTENCES_A_MINUTE = 17


def _recording(settings: Settings, minutes: float) -> tuple[Path, str]:
    if not sounds.HAS_VOICE:
        raise ChildError("The speech comes from espeak-ng, which was not found. Install it.")
    text = sounds.story(int(minutes * _SENTENCES_A_MINUTE))
    return sounds.write(settings.work / f"speech-{minutes}.wav", sounds.spoken(text)), text


def _transcribe(worker: Worker, path: Path, text: str) -> Sample:
    sample = worker.call("transcribe", path=path)
    said, heard = (re.findall(r"[a-z]+", words.lower()) for words in (text, sample["answer"]))
    right = sum(block.size for block in SequenceMatcher(None, said, heard, autojunk=False).get_matching_blocks())
    return {**sample, "answer": f"{right} of {len(said)} words right"}


def whisper(settings: Settings) -> Results:
    starters = {
        FASTER_WHISPER: models.faster_whisper(settings, WHISPER),
        GENAI: models.genai(settings, WHISPER),
        THEIR_GRAPHS: models.ours_on_their_graphs(settings, WHISPER),
        OURS: models.ours(settings, WHISPER, "int8"),
    }
    short, minute = _recording(settings, 0), _recording(settings, 1)
    with started(starters) as workers:
        for worker in workers.values():
            _transcribe(worker, *short)
        samples = race(workers, lambda worker, _: _transcribe(worker, *minute), settings.repeats)
    yield "whisper", Result("whisper-base int8, a minute of speech, greedy with timestamps", samples, GENAI)

    lengths = {}
    for minutes in (1, 10):
        with starters[OURS]() as worker:
            _transcribe(worker, *short)
            lengths[f"{minutes} min"] = [_transcribe(worker, *_recording(settings, minutes))]
    yield "whisper-length", Result("whisper-base int8, each recording in a new process", lengths)


CASES = {"whisper": whisper}
