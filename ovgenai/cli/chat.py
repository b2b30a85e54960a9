"""Hold a conversation. In it, `/image FILE` attaches a picture; also `/undo`, `/clear` and `/quit`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ovgenai.cli import flags
from ovgenai.cli.run import Printer
from ovgenai.errors import InputError
from ovgenai.media.images import open_picture
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.history import ChatHistory


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    for add in (flags.add_pictures, flags.add_generation, flags.add_loading):
        add(parser)


def main(arguments: Namespace) -> None:
    options = flags.generation_options(arguments)
    chat = _Chat(
        VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments)), arguments.system, options
    )
    for path in arguments.image:
        chat.attach(path)
    for line in _lines():
        try:
            chat.handle(line)
        except InputError as error:
            if not sys.stdin.isatty():  # a script cannot react, and its next question would lack its picture
                raise
            print(f"ovgenai: {error}", file=sys.stderr)
        except KeyboardInterrupt:  # ends the answer, not the conversation
            print()


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()) or (line := line.removeprefix("\ufeff").strip()) in ("/quit", "/exit"):
            return
        if line:
            yield line


class _Chat:
    def __init__(self, pipeline: VLMPipeline, system: str | None, options: dict[str, Any]) -> None:
        self._pipeline, self._options = pipeline, options
        self._opening = [{"role": "system", "content": system}] if system else []
        self._history = ChatHistory(self._opening)
        self._attached: list[Path] = []

    def handle(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        if command == "/image":
            self.attach(argument.strip().strip("\"'"))  # terminals quote a file that is dropped on them
        elif line == "/clear":
            self._history, self._attached = ChatHistory(self._opening), []
        elif line == "/undo":
            self._history.set_messages(self._history.get_messages()[: max(len(self._opening), len(self._history) - 2)])
        elif command.startswith("/") and command[1:].isalpha():
            raise InputError(f"There is no command {command}. Use /image FILE, /undo, /clear or /quit.")
        else:
            self._ask(line)

    def attach(self, path: str) -> None:
        if not path:
            raise InputError("/image needs a file's path.")
        open_picture(file := Path(path).expanduser())
        self._attached.append(file)

    def _ask(self, text: str) -> None:
        attached, self._attached, printer = self._attached, [], Printer()
        self._history.append({"role": "user", "content": text})
        try:
            result = self._pipeline.generate(self._history, attached, streamer=printer, **self._options)
        except BaseException:
            self._history.pop()
            raise
        printer.end(result)
        self._history.append({"role": "assistant", "content": result.texts[0].lstrip(" ")})
