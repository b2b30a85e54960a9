"""Lists what programs can rely on. `python -m tests.promises.surface` adds what is new to surface.txt."""

import argparse
import dataclasses
import enum
import inspect
import itertools
from pathlib import Path

import ovgenai
from ovgenai.batch import items
from ovgenai.batch.job import BatchSummary
from ovgenai.cli import build_parser
from ovgenai.comparing.results import Comparison
from ovgenai.export.options import ExportOptions
from ovgenai.pipelines.watching import WatchEvent
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.multimodal.budget import MediaCost
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.results import Box, Delta, KeptRegions, TokenLogprob, ToolCall, Usage
from ovgenai.runtime.tasks.generation.streaming import Stream
from ovgenai.runtime.tasks.transcription.results import WhisperDecodedResultChunk, WhisperWordTiming
from ovgenai.server.app import create_app
from ovgenai.server.bodies import Body
from ovgenai.server.policy import Policy

RECORD = Path(__file__).with_name("surface.txt")
RETURNED = [BatchSummary, Comparison, EncodedImage, KeptRegions, MediaCost, Stream, TokenLogprob, Usage, WatchEvent]
RETURNED += [Box, Delta, ToolCall, WhisperDecodedResultChunk, WhisperWordTiming]
TAKES = {None: [""], "?": ["", "?"], "+": ["", "+"], "*": ["", "?", "+", "*"]}
"""The counts of arguments that each of argparse's accepts."""
KEYWORDS = [ExportOptions, LoadOptions, Policy]


def _default(value):
    return "" if value is inspect.Parameter.empty or value is dataclasses.MISSING else f"={value!r}"


def _function(name, function):
    """A new argument is a new line, unless it is required or moves another."""
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    yield f"{name}({', '.join(each.name for each in given if each.default is each.empty and each.kind not in stars)})"
    for place, each in enumerate(given):
        if each.default is not each.empty or each.kind in stars:
            where = f" at {place}" * (each.kind is each.POSITIONAL_OR_KEYWORD)
            yield f"{name}: {stars.get(each.kind, '')}{each.name}{_default(each.default)}{where}"


def _class(name, kind):
    bases = [base for base in kind.__mro__[1:] if base.__name__ in (*ovgenai.__all__, "ValueError", "RuntimeError")]
    yield f"{name}: class{''.join(f' < {base.__name__}' for base in bases)}"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name}={member.value}" for member in kind)
        return
    fields = {each.name: each.default for each in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    inherited = {each.name for base in bases if dataclasses.is_dataclass(base) for each in dataclasses.fields(base)}
    for field, default in fields.items():
        if not field.startswith("_") and (field not in inherited or field in vars(kind)):
            yield f"{name}.{field}{_default(default)}"
    for member, value in inspect.getmembers(kind):
        is_public = not member.startswith("_") or (member in ("__init__", "__call__") and not fields)
        if not is_public or member in fields or any(getattr(base, member, None) is value for base in bases):
            continue
        if inspect.isfunction(value):
            yield from _function(f"{name}.{member}", value)
        elif not (inspect.isroutine(value) or inspect.isgetsetdescriptor(value)):
            yield f"{name}.{member}"


def _commands():
    [commands] = (each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction))
    flags = {}
    for command, parser in commands.choices.items():
        plain = [each for each in parser._actions if not each.option_strings]
        forms = ([each.metavar + count for count in TAKES[each.nargs]] for each in plain)
        yield from (" ".join(["ovgenai", command, *form]) for form in itertools.product(*forms))
        for action in parser._actions:
            for flag in set(action.option_strings) - {"-h", "--help"}:
                flags[f"ovgenai {command} {flag}{' (required)' * action.required}"] = action.choices
    for flag, choices in flags.items():
        yield flag
        yield from (f"ovgenai ... {flag.split()[2]} {choice}" for choice in choices or ())


def _forms(kind):
    for form in kind.__subclasses__():
        names = {*form.model_fields, *form.IGNORED} - {*kind.model_fields, *kind.IGNORED}
        yield from (f"body {form.__name__.lstrip('_')}.{name}" for name in names)
        yield from _forms(form)


def surface():
    lines = [*_commands(), *_forms(Body), *(f"row {key}" for key in items.KEYS)]
    lines += [f"{method} {route.path}" for route in create_app({}).routes for method in route.methods]
    named = {name: getattr(ovgenai, name) for name in ovgenai.__all__}
    for name, value in (named | {each.__name__: each for each in [*RETURNED, *KEYWORDS, create_app]}).items():
        lines += (
            _class(name, value) if inspect.isclass(value) else _function(name, value) if callable(value) else [name]
        )
    return set(lines)


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | surface())), "utf-8", newline="\n")
