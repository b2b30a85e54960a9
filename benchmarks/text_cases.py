"""The cases about prefill, decoding and batching, mostly on SmolLM2."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks import models
from benchmarks.harness import Settings, interleave, race, started
from benchmarks.models import LFM2, SMOLLM2, SMOLLM2_MEDIUM
from benchmarks.names import GENAI, LLAMA_CPP, NO_CACHE, NO_LOOKUP, NOT_FUSED, ON_DISK, OURS, STATEFUL
from benchmarks.processes import Sample, Worker
from benchmarks.report import Result, Results

PROMPT_TOKENS, _ANSWER_TOKENS, _LONG_PROMPT = 253, 64, 500
PLAIN = {"prompt_lookup": False}
PASSAGE = (
    "The harbor at Kestrel Point was built for fishing boats, but today it serves ferries, tugs and a small fleet of "
    "research vessels. Every morning the pilot checks the tide tables, walks along the eastern wall and notes which "
    "berths are free. Cargo arrives twice a week: timber from the north, fruit from the islands and spare parts for "
    "the wind farm that stands nine miles offshore. In winter, storms can close the entrance for days, so the town "
    "keeps a month of flour, fuel and medicine in an old granite warehouse. The lighthouse was automated long ago, and "
    "its cottage is now a museum where children learn to tie knots and read charts. Last spring the council voted to "
    "deepen the channel, although several families feared for the oyster beds nearby. Engineers promised to dredge "
    "only during the coldest weeks, when little is growing, and to publish their measurements of the water each "
    "Friday. So far the oysters have done well, larger ships have begun to call, and a bakery has opened beside the "
    "ticket office. Visitors who stay overnight often remark on the quiet, broken only by gulls, halyards and the bell "
    "on the outer buoy. Some return each summer, rent the same rooms above the chandlery, and help to paint the "
    "lifeboat station before the regatta, which ends with music and fireworks on the quay."
)
_WRITE = "Now write a long story of your own about a girl who finds a map."
_QUOTE = "Repeat the text above, word for word."
_TOPICS = ["tides", "bread", "volcanoes", "chess", "bees", "bridges", "comets", "violins"]


class Prompts:
    """Each prompt starts with a word of its own, so that no prefix cache can serve it."""

    def __init__(self, checkpoint: Path) -> None:
        self._tokenizer = tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        self._words = sorted(word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha())
        self._words = [word for word in self._words if len(self._ids(word)) == 1][::7]

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def turn(self, request: str, opening: str = "") -> str:
        return f"{self._words.pop()}<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n{opening}"

    def essay(self) -> str:
        return self.turn(f"Write a long essay about {_TOPICS[len(self._words) % len(_TOPICS)]}.")

    def long(self, task: str, opening: str = "", length: int = PROMPT_TOKENS) -> str:
        """As much of the passage, over and over, as makes `length` tokens with the task and its answer's opening."""
        ids, frame = self._ids(f"{PASSAGE} " * (length // 200)), self.turn(f"{{}}\n\n{task}", opening)
        prompts = (frame.format(self._tokenizer.decode(ids[:count])) for count in range(length, 0, -1))
        return next(prompt for prompt in prompts if len(self._ids(prompt)) <= length)

    def mixed(self, count: int) -> list[str]:
        """Short prompts, with a long one in every fourth place."""
        return [self.essay() if index % 4 else self.long(_WRITE, length=_LONG_PROMPT) for index in range(count)]


def _complete(worker: Worker, rounds: list[list[str]], repeat: int) -> Sample:
    return worker.call("complete", prompts=rounds[repeat], tokens=_ANSWER_TOKENS)


def _warm_up(workers: dict[str, Worker], prompts: Prompts) -> None:
    for worker in workers.values():
        for prompt in (prompts.long(_WRITE), prompts.essay()):
            worker.call("complete", prompts=[prompt], tokens=_ANSWER_TOKENS)


def text(settings: Settings) -> Results:
    prompts, repeats = Prompts(models.checkpoint(settings, SMOLLM2)), settings.repeats
    starters = {
        LLAMA_CPP: models.llama_cpp(settings, SMOLLM2),
        GENAI: models.genai(settings, SMOLLM2),
        NO_LOOKUP: models.ours(settings, SMOLLM2, "int8", load=PLAIN),
        OURS: models.ours(settings, SMOLLM2, "int8"),
    }
    with started(starters) as workers:
        _warm_up(workers, prompts)
        for name, task, opening, answer in (
            ("text", _WRITE, "", "of new text"),
            ("text-quote", _QUOTE, PASSAGE[: PASSAGE.index(" was")], "that quote it"),
        ):
            rounds = [[prompts.long(task, opening)] for _ in range(repeats)]
            samples = interleave(
                {side: partial(_complete, worker, rounds) for side, worker in workers.items()}, repeats
            )
            description = f"SmolLM2-135M, first token on an unseen prompt, and {_ANSWER_TOKENS} tokens {answer}"
            yield name, Result(description, samples, GENAI)


def medium(settings: Settings) -> Results:
    prompts = Prompts(models.checkpoint(settings, SMOLLM2))
    starters = {
        LLAMA_CPP: models.llama_cpp(settings, SMOLLM2_MEDIUM),
        GENAI: models.genai(settings, SMOLLM2_MEDIUM),
        NO_LOOKUP: models.ours(settings, SMOLLM2_MEDIUM, "int8", load=PLAIN),
    }
    with started(starters) as workers:
        _warm_up(workers, prompts)
        rounds = [[prompts.long(_WRITE)] for _ in range(settings.repeats)]
        samples = race(workers, lambda worker, repeat: _complete(worker, rounds, repeat), settings.repeats)
    yield "text-360m", Result(f"SmolLM2-360M, {_ANSWER_TOKENS} tokens of new text", samples, GENAI)


def long_context(settings: Settings) -> Results:
    prompts = Prompts(models.checkpoint(settings, SMOLLM2))
    starters = {
        LLAMA_CPP: models.llama_cpp(settings, SMOLLM2, context=8192),
        GENAI: models.genai(settings, SMOLLM2),
        NO_LOOKUP: models.ours(settings, SMOLLM2, "int8", load=PLAIN),
    }
    with started(starters) as workers:
        _warm_up(workers, prompts)
        for length, repeats in ((2000, settings.repeats), (7000, 1)):
            rounds = [[prompts.long(_WRITE, length=length)] for _ in range(repeats)]
            samples = interleave({side: partial(_complete, each, rounds) for side, each in workers.items()}, repeats)
            yield f"text-{length}", Result(f"SmolLM2-135M, {_ANSWER_TOKENS} tokens after {length}", samples, GENAI)


def callers(settings: Settings) -> Results:
    prompts = Prompts(models.checkpoint(settings, SMOLLM2))
    starters = {
        GENAI: models.genai(settings, SMOLLM2),
        NOT_FUSED: models.ours(settings, SMOLLM2, "int8", load=PLAIN | {"fused_decode": False}),
        NO_LOOKUP: models.ours(settings, SMOLLM2, "int8", load=PLAIN),
    }
    with started(starters) as workers:
        for worker in workers.values():
            worker.call("complete", prompts=prompts.mixed(8), tokens=16)
        for count in (8, 32):
            rounds = [prompts.mixed(count) for _ in range(settings.repeats)]
            trials = {side: partial(_complete, worker, rounds) for side, worker in workers.items()}
            work = f"{count} prompts at once, every fourth of {_LONG_PROMPT} tokens; {_ANSWER_TOKENS} tokens for each"
            yield f"callers-{count}", Result(f"SmolLM2-135M, {work}", interleave(trials, settings.repeats), GENAI)


def busy_core(settings: Settings) -> Results:
    prompts = Prompts(models.checkpoint(settings, SMOLLM2))
    starters = {GENAI: models.genai(settings, SMOLLM2), NO_LOOKUP: models.ours(settings, SMOLLM2, "int8", load=PLAIN)}
    rounds = [[prompts.essay()] for _ in range(settings.repeats)]
    with started(starters) as workers, subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            _warm_up(workers, prompts)
            samples = race(workers, lambda worker, repeat: _complete(worker, rounds, repeat), settings.repeats)
        finally:
            spinner.kill()
    description = f"SmolLM2-135M, {_ANSWER_TOKENS} tokens of new text while another process keeps a core busy"
    yield "busy-core", Result(description, samples, GENAI)


def recurrent_callers(settings: Settings) -> Results:
    prompts = Prompts(models.checkpoint(settings, SMOLLM2))
    starters = {
        STATEFUL: models.ours(settings, LFM2, "int8", load={"ATTENTION_BACKEND": "SDPA"}),
        OURS: models.ours(settings, LFM2, "int8"),
    }
    with started(starters) as workers:
        for worker in workers.values():
            worker.call("complete", prompts=[prompts.essay() for _ in range(8)], tokens=4)
        rounds = [prompts.mixed(8) for _ in range(settings.repeats)]
        samples = race(workers, lambda worker, repeat: _complete(worker, rounds, repeat), settings.repeats)
    work = f"8 prompts at once, every fourth of {_LONG_PROMPT} tokens; {_ANSWER_TOKENS} tokens for each"
    yield "recurrent-callers", Result(f"LFM2-350M's shapes with random weights, {work}", samples, STATEFUL)


def restart(settings: Settings) -> Results:
    first = Prompts(models.checkpoint(settings, SMOLLM2)).long(_WRITE, length=4000)

    def trial(start: models.Starter, prompt: str, repeat: int) -> Sample:
        with start() as worker:
            return worker.call("complete", prompts=[f"{prompt} {repeat}"], tokens=2)

    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        on_disk = models.ours(settings, SMOLLM2, load={"prefix_cache_dir": folder})
        trial(on_disk, first, 0)
        second = f"{first}Once upon a time.<|im_end|>\n<|im_start|>user\nGo on.<|im_end|>\n<|im_start|>assistant\n"
        starters = {NO_CACHE: models.ours(settings, SMOLLM2), ON_DISK: on_disk}
        samples = interleave({side: partial(trial, each, second) for side, each in starters.items()}, settings.repeats)
    description = "SmolLM2-135M in a new process, once loaded: first token of a second turn after 4,000 tokens"
    yield "restart", Result(description, samples, NO_CACHE)


CASES = {"text": text, "text-360m": medium, "long-context": long_context, "callers": callers, "restart": restart}
CASES |= {"busy-core": busy_core, "recurrent-callers": recurrent_callers}
