"""What the cases share: settings, prepared folders, and running contenders in turn."""

import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.processes import Sample, Worker


@dataclass(frozen=True)
class Settings:
    work: Path
    repeats: int
    python: str
    """Our side's interpreter. Peers run in the harness's own."""
    questions: int = 100
    data: Path | None = None
    """The labelled charts, receipts and speech."""
    sides: tuple[str, ...] = ()
    """Those whose accuracy is measured."""


def interleave(
    trials: Mapping[str, Callable[[int], Sample]], repeats: int, once: Collection[str] = ()
) -> dict[str, list[Sample]]:
    """Call each trial with the repeat's number, in alternating order so that a drifting machine favours nobody.

    Those named in `once` are too slow to repeat.
    """
    samples: dict[str, list[Sample]] = {name: [] for name in trials}
    for repeat in range(repeats):
        for name in reversed(list(trials)) if repeat % 2 else trials:
            if name not in once or repeat == (repeats - 1) // 2:
                print(f"  {name}, round {repeat + 1} of {repeats}", file=sys.stderr)
                samples[name].append(trials[name](repeat))
    return samples


@contextmanager
def started(starters: Mapping[str, Callable[[], Worker]]) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(start()) for name, start in starters.items()}


def race(
    workers: Mapping[str, Worker], trial: Callable[[Worker, int], Sample], repeats: int, once: Collection[str] = ()
) -> dict[str, list[Sample]]:
    """Interleave one trial on several workers."""
    return interleave({name: partial(trial, worker) for name, worker in workers.items()}, repeats, once)


def kept(folder: Path, make: Callable[[Path], object]) -> Path:
    """Make a folder unless an earlier run did. An interrupted attempt is never taken for a finished one."""
    if not folder.exists():
        print(f"  making {folder}", file=sys.stderr)
        unfinished = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder
