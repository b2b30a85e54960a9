"""Lists what programs can rely on. `python -m tests.promises.surface` adds what is newly documented to surface.txt.

A name is promised if the user docs, the README or a notebook has it in code, or if openvino.genai's class of the same
name has it. Flags, request fields and row keys are promised in bulk, by `--help` and by the APIs that they follow.
"""

import argparse
import ast
import dataclasses
import enum
import inspect
import itertools
import json
import re
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import ovgenai
from ovgenai.batch import items
from ovgenai.batch.job import BatchSummary
from ovgenai.cli import build_parser
from ovgenai.comparing.results import Comparison
from ovgenai.documents.results import ParsedDocument, ParsedPage
from ovgenai.export.options import ExportOptions
from ovgenai.pipelines.watching import WatchEvent
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.multimodal.budget import MediaCost
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.results import Box, Delta, KeptRegions, TokenLogprob, ToolCall, Usage
from ovgenai.runtime.tasks.generation.streaming import Stream
from ovgenai.runtime.tasks.transcription.interface import WhisperDecodedResultChunk, WhisperWordTiming
from ovgenai.server.app import create_app
from ovgenai.server.bodies import Body
from ovgenai.server.forms import Chat
from ovgenai.server.policy import Policy

RECORD = Path(__file__).with_name("surface.txt")
RETURNED = [BatchSummary, Comparison, EncodedImage, KeptRegions, MediaCost, Stream, TokenLogprob, Usage, WatchEvent]
RETURNED += [Box, Delta, ToolCall, ParsedDocument, ParsedPage, WhisperDecodedResultChunk, WhisperWordTiming]
TAKES = {None: [""], "?": ["", "?"], "+": ["", "+"], "*": ["", "?", "+", "*"]}
"""The counts of arguments that each of argparse's accepts."""
KEYWORDS = [ExportOptions, LoadOptions, Policy]
ROOT = Path(__file__).parents[2]
FOR_DEVELOPERS = {"architecture.md", "contributing.md", "families.md"}
HOMONYMS = {"EncodedImage.fingerprint", "EncodedImage.plan", "PerfMetrics.timing"}
"""Internal members whose names the docs use for something else."""


class Entry(NamedTuple):
    line: str
    owner: str = ""
    names: tuple[str, ...] = ()
    """The members of `owner`, and the parameter, that must be documented for the line to be a promise."""


def _default(value):
    return "" if value is inspect.Parameter.empty or value is dataclasses.MISSING else f"={value!r}"


def _function(name, function, owner="", names=()):
    """A new argument is a new line, unless it is required or moves another."""
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    required = (each.name for each in given if each.default is each.empty and each.kind not in stars)
    yield Entry(f"{name}({', '.join(required)})", owner, names)
    for place, each in enumerate(given):
        line = f"{name}: {stars.get(each.kind, '')}{each.name}{_default(each.default)}"
        if each.kind in stars:
            yield Entry(line, owner, names)
        elif each.default is not each.empty and each.kind is each.POSITIONAL_OR_KEYWORD:
            yield Entry(f"{line} at {place}", owner, names)  # an example can pass it without naming it
        elif each.default is not each.empty:
            yield Entry(line, owner, (*names, each.name))


def _class(name, kind):
    is_exported = name.partition(".")[0] in ovgenai.__all__
    bases = [base for base in kind.__mro__[1:] if base.__name__ in (*ovgenai.__all__, "ValueError", "RuntimeError")]
    if is_exported:
        yield Entry(f"{name}: class{''.join(f' < {base.__name__}' for base in bases)}")
    if issubclass(kind, enum.Enum):
        yield from (Entry(f"{name}.{member.name}={member.value}") for member in kind)
        return
    fields = {each.name: each.default for each in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    inherited = {each.name for base in bases if dataclasses.is_dataclass(base) for each in dataclasses.fields(base)}
    for field, default in fields.items():
        if not field.startswith("_") and (field not in inherited or field in vars(kind)):
            yield Entry(f"{name}.{field}{_default(default)}", name, (field,))
    for member, value in inspect.getmembers(kind):
        is_call = member in ("__init__", "__call__") and is_exported and not fields
        is_public = is_call or not member.startswith("_")
        if not is_public or member in fields or any(getattr(base, member, None) is value for base in bases):
            continue
        if inspect.isfunction(value):
            yield from _function(f"{name}.{member}", value, name, () if is_call else (member,))
        elif inspect.isclass(value):
            yield from _class(f"{name}.{member}", value)
        elif not (inspect.isroutine(value) or inspect.isgetsetdescriptor(value)):
            yield Entry(f"{name}.{member}", name, (member,))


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
    """All the fields that each route's form takes, so that a field may move to a base class."""
    for form in kind.__subclasses__():
        if form.__subclasses__():
            yield from _forms(form)
        else:
            names = {*form.model_fields, *form.IGNORED, *(form.PASSED & Chat.model_fields.keys())}
            yield from (f"body {form.__name__.lstrip('_')}.{name}" for name in names)


def _entries():
    yield from map(Entry, [*_commands(), *_forms(Body), *(f"row {key}" for key in items.KEYS)])
    for route in create_app({}).routes:
        path = route.path.partition("/{")[0]
        yield from (Entry(f"{method} {route.path}", names=(path,)) for method in route.methods)
    named = {name: getattr(ovgenai, name) for name in ovgenai.__all__}
    for name, value in (named | {each.__name__: each for each in [*RETURNED, *KEYWORDS, create_app]}).items():
        if inspect.isclass(value):
            yield from _class(name, value)
        elif callable(value):
            yield from _function(name, value)
        else:
            yield Entry(name)


def documented_names(root=ROOT):
    """The identifiers and paths in the code of the manual. The flag `--top-k` also names the keyword `top_k`."""
    pages = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.name not in FOR_DEVELOPERS)]
    texts = [page.read_text("utf-8") for page in pages]
    for notebook in root.glob("notebooks/*.ipynb"):
        for cell in json.loads(notebook.read_text("utf-8"))["cells"]:
            source = "".join(cell["source"])
            texts.append(f"```{source}```" if cell["cell_type"] == "code" else source)
    code = " ".join(span for text in texts for _, span in re.findall(r"(```|`)(.+?)\1", text, re.DOTALL))
    flags = (flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", code))
    return {*re.findall(r"\w+", code), *re.findall(r"/[\w/.]*", code), *flags}


def _genai_names():
    """The members and parameters of each of openvino.genai's classes. Ours stands for all that end with its name."""
    stub = Path(find_spec("openvino_genai").origin).with_name("py_openvino_genai.pyi")
    names = defaultdict(set)
    for kind in ast.parse(stub.read_text("utf-8")).body:
        if isinstance(kind, ast.ClassDef):
            found = {getattr(node, key, None) for node in ast.walk(kind) for key in ("name", "id", "arg")}
            for ours in filter(kind.name.endswith, ovgenai.__all__):
                names[ours] |= found
    return names


def offered():
    """Every line that the code has, promised or not."""
    return {entry.line for entry in _entries()}


def promised(documented):
    genai = _genai_names()
    return {
        line
        for line, owner, names in _entries()
        if all((name in documented or name in genai[owner]) and f"{owner}.{name}" not in HOMONYMS for name in names)
    }


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


if __name__ == "__main__":
    lines = recorded() | promised(documented_names())
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8", newline="\n")
