"""Standard input, which is read as `cat` reads it: to its end, however long that takes."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ovgenai.errors import InputError
from ovgenai.runtime.text.text_tokenizer import MAX_CHARACTERS

_BYTE_ORDER_MARK = "\ufeff"


def read_text(argument: str) -> str:
    """A text argument, where - stands for standard input."""
    return standard_input() if argument == "-" else argument


def piped_text() -> str:
    """The text that was piped or redirected into a command which did not ask for it with -."""
    return standard_input(hint=" (< /dev/null gives none)") if _is_piped() else ""


def standard_input(limit: int = MAX_CHARACTERS, hint: str = "") -> str:
    """The rest of standard input. Unless it is typed, one line on standard error tells of the wait and the length."""
    with _reading():
        if sys.stdin.isatty():
            text = sys.stdin.read(limit + 1)
        else:
            print(f"Waiting for standard input to end{hint}...", end="", file=sys.stderr, flush=True)
            try:
                text = sys.stdin.read(limit + 1)
                print(f" read {len(text):,} characters.", end="", file=sys.stderr)
            finally:
                print(file=sys.stderr)
    if len(text) > limit:
        raise InputError(f"Standard input has more than {limit} characters, which is the limit. Split it.")
    return text.removeprefix(_BYTE_ORDER_MARK).replace("\r\n", "\n")


def lines(prompt: str) -> Iterator[str]:
    """Each line of standard input as it comes. A terminal shows `prompt` before each."""
    while True:
        with _reading():
            if sys.stdin.isatty():
                print(prompt, end="", file=sys.stderr, flush=True)
            line = sys.stdin.readline()
        if not line:
            return
        yield line.removeprefix(_BYTE_ORDER_MARK)


def _is_piped() -> bool:
    """Whether standard input is a pipe, or a file at its start. A partly read file belongs to the shell's loop."""
    if sys.stdin is None:
        return False
    try:
        descriptor = sys.stdin.fileno()
        mode = os.fstat(descriptor).st_mode
    except OSError:
        return False
    if stat.S_ISREG(mode):
        return os.lseek(descriptor, 0, os.SEEK_CUR) == 0
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


@contextmanager
def _reading() -> Iterator[None]:
    if sys.stdin is None:
        raise InputError("Standard input is closed. Pipe some text in.")
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"Standard input is not UTF-8 ({error.reason}). Convert it first.") from error
    except OSError as error:
        raise InputError(f"Cannot read standard input: {error.strerror}. Pipe some text in.") from error
