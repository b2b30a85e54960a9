"""The argument parser, whose errors are one line, and which does to paths what a shell may have left undone."""

import glob
import os
import sys
from argparse import ArgumentParser
from typing import Any, NoReturn

_PATHS = ("FILE", "DIR", "IN", "OUT", "SOURCE", "DATA.jsonl", "FILE.wav", "FILE.npy")
"""The metavars of arguments that are paths."""


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ovgenai: {message}. See `{self.prog} --help`.\n")

    def parse_known_args(self, *given: Any, **options: Any) -> Any:
        arguments, rest = super().parse_known_args(*given, **options)
        for name in (action.dest for action in self._actions if action.metavar in _PATHS):
            value = getattr(arguments, name, None)
            if isinstance(value, list):
                setattr(arguments, name, [match for path in value for match in _matches(_at_home(path))])
            elif value:
                setattr(arguments, name, _at_home(value))
        return arguments, rest


def _at_home(path: Any) -> Any:
    """No shell on Windows expands `~` for a program, and none anywhere does after `--option=`."""
    return path if os.path.lexists(path) else type(path)(os.path.expanduser(path))


def _matches(path: Any) -> list[Any]:
    """Windows leaves wildcards to the program. Brackets are ordinary letters there."""
    pattern = os.fspath(path).replace("[", "[[]")
    is_pattern = sys.platform == "win32" and any(wildcard in pattern for wildcard in "*?")
    return [type(path)(match) for match in sorted(glob.glob(pattern))] or [path] if is_pattern else [path]
