"""The `ovgenai` command. Results go to standard output; progress, warnings and errors to standard error."""

import argparse
import errno
import io
import os
import sys
import warnings
from collections.abc import Collection, Sequence
from importlib import import_module

from ovgenai._version import __version__
from ovgenai.cli.parser import Parser
from ovgenai.errors import Error, InputError, is_closed_pipe

_COMMANDS = {
    "run": "Answer one prompt, with any text that is piped in.",
    "chat": "Hold a conversation, with `/image`, `/video`, `/audio`, `/result`, `/undo`, `/clear` and `/quit`.",
    "parse": "Turn PDFs, scans and office files into Markdown, or into chunks for retrieval. Run it again to resume.",
    "batch": "Answer many requests into a JSONL or CSV file. Run it again to go on where it stopped.",
    "watch": "Watch a camera, a stream or a video, and print a line of JSON when the answer to a question changes.",
    "transcribe": "Write down, or translate into English, the speech in audio or video files.",
    "translate": "Translate a text with a Marian model.",
    "speak": "Say a text, into a WAV file.",
    "rank": "Rank a JSON request's candidates, with CLM, a reranker or an embedding model.",
    "decide": "Answer a JSON request's questions about a state, with KEV.",
    "serve": "Serve models with OpenAI's and Anthropic's APIs, and a page to try them on.",
    "pull": "Download models and compile them, or update them.",
    "list": "Show the models on this machine, and the disk that they take.",
    "rm": "Remove models from the cache.",
    "export": "Compile a checkpoint into a package: convert, fuse, compress, verify.",
    "bundle": "Make a folder that installs and serves models on a machine with no network.",
    "compare": "Ask two packages, or one with two settings, your own questions, and report what differs.",
    "inspect": "Show whether a model is supported and fits, what it is made of, and what media would cost.",
    "bench": "Measure loading, the first token, later tokens, memory, and the time by stage.",
    "doctor": "Show versions, devices, memory and disk, and what a device lacks. With `--check`, test the devices.",
}
"""Each command is a module here, with `add_arguments` and `main`."""


def build_parser(wanted: Collection[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Builds the parser. Only the `wanted` commands get their arguments, since importing one takes most of a second."""
    description = "Compile Hugging Face checkpoints to OpenVINO graphs, and run them."
    parser = Parser(prog="ovgenai", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ovgenai {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in wanted:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(command=module.main)
    return parser


def _use_utf8() -> None:
    """Sets the standard streams to UTF-8.

    On Windows a pipe's default is a legacy code page, and in the C locale any bytes pass for text.
    """
    if isinstance(sys.stdin, io.TextIOWrapper) and (sys.stdin.encoding, sys.stdin.errors) != ("utf-8", "strict"):
        sys.stdin.reconfigure(encoding="utf-8", errors="strict")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    _use_utf8()
    argv = sys.argv[1:] if argv is None else argv
    try:
        arguments = build_parser([word for word in argv if word in _COMMANDS][:1]).parse_args(argv)
        from PIL.Image import DecompressionBombWarning  # not for --help

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"ovgenai: warning: {message}", file=sys.stderr)
            warnings.simplefilter("ignore", DecompressionBombWarning)  # we have our own limit
            arguments.command(arguments)
            sys.stdout.flush()
    except Error as error:
        print(f"ovgenai: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("ovgenai: Out of memory. Free some, or use a smaller input or model.", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        remedy = "A bundle's installation only runs packages like its own. Give it one, or install ovgenai with pip."
        print(f"ovgenai: This needs {error.name}, which is not installed. {remedy}", file=sys.stderr)
        return 2
    except ImportError as error:
        print(f"ovgenai: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    except OSError as error:
        if is_closed_pipe(error):  # the reader has left, as `head` does; spare the interpreter's last flush the error
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        print(f"ovgenai: Cannot write {error.filename or 'the output'}: {error.strerror}. Make room.", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0
