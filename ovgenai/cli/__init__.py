"""The `ovgenai` command. Results go to standard output; progress, warnings and errors to standard error."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from PIL.Image import DecompressionBombWarning

from ovgenai._version import __version__
from ovgenai.cli.flags import Parser
from ovgenai.errors import Error, InputError

_COMMANDS = (
    *("run", "chat", "parse", "batch", "watch", "transcribe", "translate", "speak", "rank", "decide", "serve"),
    *("export", "bundle", "compare", "inspect", "bench", "doctor"),
)
"""Each is a module here, with `add_arguments` and `main`."""


def build_parser() -> argparse.ArgumentParser:
    description = "Compile Hugging Face checkpoints to OpenVINO graphs, and run them."
    parser = Parser(prog="ovgenai", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ovgenai {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdin, sys.stdout, sys.stderr):  # on Windows a pipe's default is a legacy code page
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"ovgenai: warning: {message}", file=sys.stderr)
            warnings.simplefilter("ignore", DecompressionBombWarning)  # we have our own limit
            arguments.command(arguments)
            sys.stdout.flush()
    except Error as error:
        print(f"ovgenai: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except ModuleNotFoundError as error:
        remedy = "A bundle's installation only runs packages. Give it one, or install ovgenai with pip."
        print(f"ovgenai: This needs {error.name}, which is not installed. {remedy}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader has left, as `head` does; spare the interpreter's last flush the same error
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
