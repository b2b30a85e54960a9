"""To be written."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> None:
    pass
