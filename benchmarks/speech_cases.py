"""The cases about speech: whisper-base on espeak-ng's, and Qwen3-TTS with random weights."""

import random
import re
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from benchmarks import models, question_sets
from benchmarks.harness import Settings, race, started
from benchmarks.models import TTS, WHISPER
from benchmarks.names import FASTER_WHISPER, GENAI, NOT_FUSED, OURS, QWEN_TTS, THEIR_GRAPHS
from benchmarks.processes import ROOT, ChildError, Sample, Worker
from benchmarks.report import Result, Results
from ovgenai.media.audio import open_audio
from tests.support import sounds

_SENTENCES_A_MINUTE, _FRAMES = 17, 46
_PAUSES = (0.5, 1, 1.5, 3, 6)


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


def long_speech(settings: Settings) -> Results:
    """The labelled recordings in random order, over and over, with a pause after each."""
    if not settings.data:
        raise ChildError("Its speech comes from --data.")
    recordings = [
        (open_audio(path, sounds.RATE).samples(60), text) for path, text in question_sets.recordings(settings.data)
    ]
    rng, parts, said = random.Random(0), [], []
    while sum(map(len, parts)) < 600 * sounds.RATE:
        for samples, text in rng.sample(recordings, len(recordings)):
            parts += [samples, np.zeros(int(rng.choice(_PAUSES) * sounds.RATE), np.float32)]
            said.append(text)
    whole = np.concatenate(parts)
    whole += np.random.default_rng(0).normal(0, 0.001, len(whole))
    path, folder = sounds.write(settings.work / "pauses.wav", whole), models.checkpoint(settings, WHISPER)

    def trial(worker: Worker, _: int) -> Sample:
        sample = worker.call("transcribe_quickly", path=path)
        counts = question_sets.word_errors(folder, [(sample["answer"], " ".join(said))])
        return sample | {"word_error_percent": 100 * counts["errors"] / counts["words"]}

    starters = {FASTER_WHISPER: models.faster_whisper(settings, WHISPER), OURS: models.ours(settings, WHISPER, "int8")}
    with started(starters) as workers:
        for worker in workers.values():
            worker.call("transcribe_quickly", path=ROOT / "samples" / "question.wav")
        samples = race(workers, lambda *run: trial(*run) | {"answer": ""}, settings.repeats)
    description = f"whisper-base int8, {len(whole) / sounds.RATE:.0f} s of recorded speech with pauses of 0.5 to 6 s"
    yield "long-speech", Result(description, samples, FASTER_WHISPER)


def speak(settings: Settings) -> Results:
    starters = {
        QWEN_TTS: models.qwen_tts(settings, TTS),
        NOT_FUSED: models.ours(settings, TTS, load={"fused_decode": False}),
        OURS: models.ours(settings, TTS),
    }
    request = {"text": "The quick brown fox jumps over the lazy dog.", "voice": ROOT / "samples" / "question.wav"}
    with started(starters) as workers:
        for worker in workers.values():
            worker.call("speak", frames=3, **request)
        samples = race(
            workers,
            lambda worker, _: worker.call("speak", frames=_FRAMES, **request),
            settings.repeats,
            once=[QWEN_TTS],
        )
    description = f"Qwen3-TTS-0.6B's shapes with random weights: time to the first sound of {_FRAMES} cloned frames"
    yield "speak", Result(description, samples, QWEN_TTS)


CASES = {"whisper": whisper, "speak": speak}
