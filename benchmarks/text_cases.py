"""The cases about prefill, decoding and batching, on SmolLM2."""

from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks import models
from benchmarks.harness import Settings, interleave, started
from benchmarks.models import SMOLLM2
from benchmarks.names import GENAI, LLAMA_CPP, NO_LOOKUP, ONE_CALLER, OURS
from benchmarks.processes import Sample, Worker
from benchmarks.report import Result, Results

PROMPT_TOKENS, _ANSWER_TOKENS, _CALLERS = 253, 64, 8
_WARM_UP_ANSWERS = 7
"""Enough for ovgenai to have made its fixed-shape copy of the decoder."""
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

    def turn(self, number: int, request: str, opening: str = "") -> str:
        return f"{self._words[number]}<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n{opening}"

    def long(self, number: int, task: str, opening: str = "") -> str:
        """As much of the passage as makes `PROMPT_TOKENS` with the task and the opening of its answer."""
        ids = self._ids(PASSAGE)
        cuts = (self._tokenizer.decode(ids[:length]) for length in range(len(ids), 0, -1))
        prompts = (self.turn(number, f"{cut}\n\n{task}", opening) for cut in cuts)
        return next(prompt for prompt in prompts if len(self._ids(prompt)) == PROMPT_TOKENS)


def _complete(worker: Worker, rounds: list[list[str]], repeat: int) -> Sample:
    return worker.call("complete", prompts=rounds[repeat], tokens=_ANSWER_TOKENS)


def text(settings: Settings) -> Results:
    prompts, repeats = Prompts(models.checkpoint(settings, SMOLLM2)), settings.repeats
    numbers = iter(range(1000 * repeats))
    starters = {
        LLAMA_CPP: models.llama_cpp(settings, SMOLLM2),
        GENAI: models.genai(settings, SMOLLM2),
        NO_LOOKUP: models.ours(settings, SMOLLM2, "int8", load={"prompt_lookup": False}),
        OURS: models.ours(settings, SMOLLM2),
    }

    def essays(count: int) -> list[str]:
        return [prompts.turn(next(numbers), f"Write a long essay about {topic}.") for topic in _TOPICS[:count]]

    with started(starters) as workers:
        for worker in workers.values():
            worker.call("complete", prompts=[prompts.long(next(numbers), _WRITE)], tokens=_ANSWER_TOKENS)
            for topic in essays(_WARM_UP_ANSWERS):
                worker.call("complete", prompts=[topic], tokens=_ANSWER_TOKENS)
        for name, task, opening, answer in (
            ("text", _WRITE, "", "of new text"),
            ("text-quote", _QUOTE, PASSAGE[: PASSAGE.index(" was")], "that quote it"),
        ):
            rounds = [[prompts.long(next(numbers), task, opening)] for _ in range(repeats)]
            samples = interleave(
                {side: partial(_complete, worker, rounds) for side, worker in workers.items()}, repeats
            )
            description = f"SmolLM2-135M, first token on an unseen prompt, and {_ANSWER_TOKENS} tokens {answer}"
            yield name, Result(description, samples, GENAI)

        rounds, trials = [essays(_CALLERS) for _ in range(repeats)], {}
        for side in (GENAI, NO_LOOKUP, OURS):
            workers[side].call("complete", prompts=essays(_CALLERS), tokens=4)
            trials[side] = partial(_complete, workers[side], rounds)
        singles = [essays(1) for _ in range(repeats)]

        def alone(repeat: int) -> Sample:
            rate = _complete(workers[OURS], singles, repeat)["tokens_per_second"]
            return {"seconds": _ANSWER_TOKENS / rate, "tokens_per_second": rate}

        samples = interleave({**trials, ONE_CALLER: alone}, repeats)
    description = f"SmolLM2-135M, {_CALLERS} one-line prompts at once, to the last of {_ANSWER_TOKENS} tokens for each"
    yield "text-callers", Result(description, samples, GENAI)


CASES = {"text": text}
