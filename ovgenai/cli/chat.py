"""`ovgenai chat`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ovgenai.cli import flags, piping
from ovgenai.cli.printing import print_answer
from ovgenai.errors import InputError
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.text.history import ChatHistory

_KINDS = ("image", "video", "audio")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    for add in (flags.add_media, flags.add_generation, flags.add_loading):
        add(parser)


def main(arguments: Namespace) -> None:
    options = flags.generation_options(arguments)
    pipeline = VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
    chat = _Chat(pipeline, arguments.system, options)
    for kind in _KINDS:
        for path in getattr(arguments, kind):
            chat.attach(kind, path)
    for line in _lines():
        try:
            chat.handle(line)
        except InputError as error:
            if not sys.stdin.isatty():  # a script cannot react, and its next question would lack its picture
                raise
            print(f"ovgenai: {error}", file=sys.stderr)
        except KeyboardInterrupt:  # ends the answer, not the conversation
            print()
    flags.print_profile(arguments, chat.pipeline)


def _lines() -> Iterator[str]:
    for line in map(str.strip, piping.lines("> ")):
        if line in ("/quit", "/exit"):
            return
        if line:
            yield line


class _Chat:
    def __init__(self, pipeline: VLMPipeline, system: str | None, options: dict[str, Any]) -> None:
        self.pipeline = pipeline
        self._options = options
        self._opening = [{"role": "system", "content": system}] if system else []
        self._history = ChatHistory(self._opening)
        self._attached: list[tuple[str, Path]] = []

    def handle(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        if command.startswith("/") and command[1:] in _KINDS:
            self.attach(command[1:], argument.strip().strip("\"'"))  # terminals quote a file that is dropped on them
        elif line == "/clear":
            self._history = ChatHistory(self._opening)
            self._attached = []
        elif line == "/undo":
            asked = [index for index, message in enumerate(self._history) if message["role"] == "user"]
            self._history.set_messages(self._history.get_messages()[: max(asked, default=len(self._opening))])
        elif command == "/result":
            self._give_result(argument)
        elif command.startswith("/") and command[1:].isalpha():
            known = "/image FILE, /video FILE, /audio FILE, /result TEXT, /undo, /clear or /quit"
            raise InputError(f"There is no command {command}. Use {known}.")
        else:
            self._ask({"role": "user", "content": line})

    def attach(self, kind: str, path: str) -> None:
        if not path:
            raise InputError(f"/{kind} needs a file's path.")
        file = Path(path).expanduser()
        options: dict[str, Any] = {f"{kind}s": [file], **self._options}
        self.pipeline.plan(**options)
        self._attached.append((kind, file))

    def _give_result(self, text: str) -> None:
        """Gives a result to the first tool call that has none. The model goes on after the last."""
        waiting: list[str] = []
        for message in self._history:
            waiting = (
                waiting[1:] if message["role"] == "tool" else [call["id"] for call in message.get("tool_calls", ())]
            )
        if not waiting:
            raise InputError("/result answers a tool call, but the model has made none. Offer tools with --tools.")
        (self._history.append if waiting[1:] else self._ask)(
            {"role": "tool", "tool_call_id": waiting[0], "content": text}
        )

    def _ask(self, message: dict[str, Any]) -> None:
        attached = self._attached
        self._attached = []
        media: dict[str, Any] = {f"{wanted}s": [file for kind, file in attached if kind == wanted] for wanted in _KINDS}
        self._history.append(message)
        try:
            result = print_answer(self.pipeline.stream(self._history, **media | self._options))
        except BaseException:
            self._history.pop()
            raise
        self._history.append(result.message() | {"content": result.contents[0].lstrip(" ")})
