"""`ovgenai watch`."""

import json
import queue
import signal
import sys
import threading
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ovgenai.cli import flags
from ovgenai.cli.alerts import FrameFolder, Webhook
from ovgenai.errors import Error
from ovgenai.machine import TERMINATE
from ovgenai.media.feeds import open_feed, without_secrets
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.pipelines.watching import ANSWER_TOKENS, JSON_TOKENS, WatchEvent, WatchOptions
from ovgenai.runtime.request.config import GenerationConfig

_SAVE_MB = 500


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a video file, a camera's number, or a stream's URL"
    )
    parser.add_argument("prompt", metavar="PROMPT")
    add = parser.add_argument_group("watching").add_argument
    flags.add_choices(add)
    add("--schema", metavar="FILE", help="a JSON schema for the answer")
    add("--on", metavar="CHOICE", help="report only when this choice passes the threshold (default: the first)")
    add("--threshold", type=float, metavar="P", help="(default with --on: 0.5). Without --choices, they are yes,no")
    add("--debounce", type=float, metavar="SECONDS", help="stay quiet this long after an event")
    interval = WatchOptions.interval
    change = WatchOptions.min_change
    add("--interval", type=float, metavar="SECONDS", help=f"between looks at the source (default: {interval})")
    add("--min-change", type=float, metavar="LEVELS", help=f"of 255, that wake the model (default: {change})")
    add = parser.add_argument_group("reporting").add_argument
    add("--all", action="store_true", help="print every look, and not only the events")
    add("--save", type=Path, metavar="DIR", help="keep each event's frame")
    add(
        "--save-mb",
        type=flags.positive,
        default=_SAVE_MB,
        metavar="N",
        help="then the oldest go (default: %(default)s)",
    )
    add("--webhook", metavar="URL", help="post each event's JSON")
    flags.add_media_options(parser)
    flags.add_generation(parser, f"{ANSWER_TOKENS}, and {JSON_TOKENS} with --schema")
    flags.add_loading(parser)
    parser.set_defaults(max_new_tokens=None)


@dataclass
class _Report:
    arguments: Namespace
    frames: FrameFolder | None
    webhook: Webhook | None
    looks: int = 0
    events: int = 0
    highest: float = 0

    def add(self, source: int, look: WatchEvent) -> None:
        self.looks += 1
        self.events += look.is_event
        self.highest = max(self.highest, look.probability)
        sources = self.arguments.sources
        line: dict[str, Any] = {"source": without_secrets(sources[source])} if len(sources) > 1 else {}
        line |= {"time": look.time, "answer": look.answer, "probability": round(look.probability, 4)}
        line |= {"frame": look.frame, "clock": look.clock} if look.clock else {"frame": look.frame}
        line |= {"parsed": look.parsed} if self.arguments.schema else {}
        if look.is_event and self.frames and (path := self.frames.keep(look.picture, source + 1)):
            line["file"] = str(path)
        if look.is_event and self.webhook:
            self.webhook.post(line)
        if look.is_event or self.arguments.all:
            print(
                json.dumps(line | ({"event": look.is_event} if self.arguments.all else {}), ensure_ascii=False),
                flush=True,
            )

    def finish(self) -> list[str]:
        """Prints the summary, and returns what was lost."""
        counts = f"{self.looks} look{'s' * (self.looks != 1)} and {self.events} event{'s' * (self.events != 1)}"
        print(f"{counts}. The highest probability was {self.highest:.2f}.", file=sys.stderr)
        lost = {"saved": self.frames and self.frames.failures, "posted": self.webhook and self.webhook.finish()}
        return [f"{count} of {self.events} events were not {how}." for how, count in lost.items() if count]


def main(arguments: Namespace) -> None:
    watch_options = flags.given(arguments, (each.name for each in fields(WatchOptions)))
    options = flags.generation_options(arguments)
    GenerationConfig(**WatchOptions(**watch_options).completed(options)).validate()
    webhook = Webhook(arguments.webhook) if arguments.webhook is not None else None
    for source in arguments.sources:
        with closing(open_feed(source)) as feed:
            next(feed, None)  # so that a slip in its name does not cost a download and an export
    report = _Report(arguments, arguments.save and FrameFolder(arguments.save, arguments.save_mb << 20), webhook)
    pipeline = VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
    cancel = threading.Event()
    options |= watch_options | {"every_look": True, "cancel": cancel}
    watches = [pipeline.watch(source, arguments.prompt, **options) for source in arguments.sources]
    earlier = signal.signal(TERMINATE, lambda *_: cancel.set())
    try:
        failures = _run(watches, report.add, cancel)
    finally:
        cancel.set()
        signal.signal(TERMINATE, earlier)
        lost = report.finish()
    flags.print_profile(arguments, pipeline)
    if failures:
        raise failures[0]
    if lost:
        raise Error(" ".join(lost))


def _run(
    watches: Sequence[Iterator[WatchEvent]], add: Callable[[int, WatchEvent], None], cancel: threading.Event
) -> list[Exception]:
    """Each source has a thread, and their looks share the model's steps. One that fails leaves the others running."""
    arrivals: queue.Queue[tuple[int, WatchEvent | Exception | None]] = queue.Queue(len(watches))

    def follow(source: int) -> None:
        try:
            for look in watches[source]:
                arrivals.put((source, look))
            arrivals.put((source, None))
        except Exception as error:
            arrivals.put((source, error))

    for source in range(len(watches)):
        threading.Thread(target=follow, args=(source,), name="ovgenai-watch", daemon=True).start()
    running = len(watches)
    failures: list[Exception] = []
    while running and not cancel.is_set():
        with suppress(queue.Empty):
            source, arrival = arrivals.get(timeout=0.2)  # so that a signal is heard
            if isinstance(arrival, WatchEvent):
                add(source, arrival)
                continue
            running -= 1
            if arrival:
                failures.append(arrival)
                if len(watches) > 1:
                    warnings.warn(f"Source {source + 1} has ended: {arrival}", stacklevel=1)
    return failures
