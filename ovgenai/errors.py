"""The exceptions that ovgenai raises, and the checks that every layer shares."""

import errno
import sys
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


class Error(Exception):
    """Base of every error that ovgenai raises."""


class InputError(Error, ValueError):
    """An option, prompt, picture or file cannot be used as given."""


class UnusableAnswer(InputError):
    """An answer was cut short, or breaks its schema. The same request may succeed on another input."""


class ModelError(InputError):
    """A checkpoint or package is missing, damaged or of a kind that is not implemented."""


class InferenceError(Error, RuntimeError):
    """A device failed, or a graph gave values that are not finite."""


class DiskError(Error):
    """A disk is full or failing. The same work can succeed once that is mended."""


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"{option} is {value!r}; use one of {', '.join(map(str, choices))}.")


def check_count(option: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{option} is {value!r}; use a whole number of at least {least}.")


def unknown_option(name: str, known: Collection[str]) -> InputError:
    by_lower_case = {option.lower(): option for option in known}
    close = get_close_matches(name.lower(), by_lower_case, n=1)
    remedy = f"Did you mean {by_lower_case[close[0]]!r}?" if close else f"The options are {', '.join(sorted(known))}."
    return InputError(f"Unknown option {name!r}. {remedy}")


def last_line(error: BaseException) -> str:
    """An error's last line. OpenVINO puts the cause of an error under several lines of C++ locations."""
    lines = str(error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__


def is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed because its reader has left. Windows calls that an invalid argument."""
    is_windows_form = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or is_windows_form
