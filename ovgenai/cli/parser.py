"""The argument parser, whose errors are one line."""

from argparse import ArgumentParser
from typing import NoReturn


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ovgenai: {message}. See `{self.prog} --help`.\n")
