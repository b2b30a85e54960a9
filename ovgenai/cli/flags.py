"""The flags that several commands share, and the keywords that they become."""

import re
import secrets
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Protocol

from ovgenai.batch.results import ResultFile
from ovgenai.errors import InputError
from ovgenai.export.options import FRONTENDS, WEIGHTS
from ovgenai.families.base import DETAILS
from ovgenai.json_input import Json
from ovgenai.package.files import check_ending
from ovgenai.pipelines.exporting import EXPORT_OPTIONS
from ovgenai.runtime.decoding.schema.reading import Schema
from ovgenai.runtime.device.options import PRECISIONS, PREPROCESSING, RESIZES
from ovgenai.runtime.multimodal.attachments import Attachment, attach_audios, attach_images, attach_videos
from ovgenai.runtime.multimodal.budget import AUTO_BUDGET
from ovgenai.runtime.request.config import (
    DEFAULT_NEW_TOKENS,
    EFFORTS,
    OPTION_NAMES,
    GenerationConfig,
    MediaOptions,
    with_implied_sampling,
)

_PROFILED_NODES = 25
_LOAD_OPTIONS = (
    *("precision", "preprocess", "resize", "overlay", "threads", "cache_dir", "extensions"),
    *("speculation", "fused_decode", "draft_model", "profile", "dump", "extra_outputs"),
)


class _Profiled(Protocol):
    def get_profile(self) -> list[dict[str, Any]]: ...


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def whole(text: str) -> int:
    return 0 if text == "0" else positive(text)


def _megabytes(text: str) -> int:
    return positive(text) << 20


def _property(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.isupper()):
        raise ArgumentTypeError(f"{text!r} is not of the form UPPER_CASE_NAME=VALUE")
    return name, value


def _box(text: str) -> tuple[float, ...]:
    try:
        left, top, right, bottom = map(float, re.split(r"[,\s]+", text.strip("()[] ")))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not of the form LEFT,TOP,RIGHT,BOTTOM") from None
    return left, top, right, bottom


def given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub id, a checkpoint's folder, a GGUF file or a package")
    add_exporting(parser)


def named(specifications: list[str]) -> dict[str, str]:
    """Models by their names. Each is given as MODEL or as NAME=MODEL."""
    models: dict[str, str] = {}
    for each in specifications:
        is_named = re.match(r"[\w./:@-]+=.", each) and not Path(each).exists()
        name, model = each.split("=", 1) if is_named else (each, each)
        check_new_name(name, models)
        models[name] = model
    return models


def check_new_name(name: str, taken: Collection[str]) -> None:
    if name in taken:
        raise InputError(f"Two models are called {name}. Give each its own name, as NAME=MODEL.")


def add_exporting(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("exporting a checkpoint").add_argument
    add("--weights", choices=WEIGHTS, help="how weights are stored (default: auto, int8 where it fits)")
    add("--calibrate", metavar="DIR", help="pictures and .txt files to quantise by, and to measure on")
    add("--group-size", type=int, metavar="N", help="int4 values to a scale; -1 for a row (default: 128)")
    add("--symmetric", action="store_true", default=None, help="int4 without zero points, for NPUs")
    add("--stages", type=positive, metavar="N", help="split the decoder by layers into N graphs")
    add("--adapter", metavar="DIR", help="a PEFT LoRA adapter to merge into the weights")
    add("--base", metavar="MODEL", help="supplies what a fine-tune lacks: weights, tokenizer, processor")
    add("--revision", metavar="REF", help="a branch, a tag or a commit on the hub; the same as MODEL@REF")
    add("--frontend", choices=FRONTENDS, help="what builds the graphs (default: auto)")


def export_options(arguments: Namespace) -> dict[str, Any]:
    return given(arguments, EXPORT_OPTIONS)


def add_loading(parser: ArgumentParser, *, profiles: bool = True) -> None:
    """All the flags for loading a language model."""
    add = add_device(parser, profiles=profiles)
    add_graph_options(add)
    add_caches(add)
    add("--no-speculation", action="store_false", dest="speculation", default=None, help="one decoder pass a token")
    add_fused_decode(add)


def add_fused_decode(add: Callable[..., object]) -> None:
    add("--no-fused-decode", action="store_false", dest="fused_decode", default=None, help="OpenVINO runs the decoder")


def add_device(parser: ArgumentParser, *, profiles: bool = True) -> Callable[..., object]:
    """The flags for loading any kind of model. Returns the function that adds another to their group."""
    add = parser.add_argument_group("loading").add_argument
    add("--device", default="CPU", help="CPU (default), GPU, NPU or AUTO")
    add("--precision", choices=PRECISIONS, help="f32 also turns off cache and activation quantisation")
    add("--overlay", metavar="FILE", help="JSON with a device and properties for single components")
    add("--property", type=_property, action="append", default=[], metavar="NAME=VALUE", help="an OpenVINO property")
    add("--threads", type=positive, metavar="N", help="for inference on the CPU")
    add("--cache-dir", metavar="DIR", help="keeps compiled models (default: only for GPU and NPU)")
    add("--extension", action="append", dest="extensions", metavar="FILE", help="an OpenVINO extension")
    if profiles:
        add("--profile", action="store_true", default=None, help="list the slowest graph nodes at the end")
    add("--dump", metavar="DIR", help="save the inputs and outputs of every graph call")
    return add


def add_graph_options(add: Callable[..., object]) -> None:
    add("--extra-output", action="append", dest="extra_outputs", metavar="NAME", help="a decoder tensor for --dump")
    add("--preprocess", choices=PREPROCESSING, help="in the graph (default), or with Pillow")
    add("--resize", choices=RESIZES, help="the model's own filter (default), or a plain cubic")


def add_caches(add: Callable[..., object]) -> None:
    add("--no-cache", action="store_true", help="reuse neither encoded tiles nor prompt prefixes")
    add("--prefix-cache-dir", metavar="DIR", help="keeps prompt prefixes for later processes")
    add("--prefix-cache-mb", type=_megabytes, dest="prefix_cache_bytes", metavar="N", help="of those (default: 4096)")


def load_options(arguments: Namespace) -> dict[str, Any]:
    """A pipeline's keywords, from those of the exporting and loading flags that the command has."""
    options = export_options(arguments) | given(arguments, _LOAD_OPTIONS) | dict(arguments.property)
    if getattr(arguments, "no_cache", False):
        return options | {"encoder_cache": False, "prefix_cache": False}
    return options | given(arguments, ("prefix_cache_dir", "prefix_cache_bytes"))


def print_profile(arguments: Namespace, pipeline: _Profiled) -> None:
    for row in pipeline.get_profile()[:_PROFILED_NODES] if arguments.profile else ():
        print("{ms:10.2f} ms {calls:6} calls  {component:<11} {type:<26} {node}".format(**row), file=sys.stderr)


def add_media(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("pictures, video and audio").add_argument
    add("--image", action="append", default=[], metavar="FILE", help="a picture, PDF or TIFF; repeat for more")
    add("--video", action="append", default=[], metavar="FILE", help="a video; repeat for more")
    add("--audio", action="append", default=[], metavar="FILE", help="a recording, for a model that hears; repeatable")
    add("--track", type=positive, metavar="N", help="of each recording's sound tracks, from 1 (default: all speakers)")
    add_media_options(parser)


def add_media_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how media are seen").add_argument
    add("--pages", metavar="LIST", help="of each PDF and TIFF, such as 1-3,7 (default: all)")
    add("--fps", type=float, metavar="N", help="frames to take from each second (default: the model's)")
    add("--max-frames", type=positive, metavar="N", help="frames to take from each video (default: the model's)")
    add("--rotate", type=int, metavar="DEGREES", help="turn clockwise first: 90, 180 or 270")
    add("--crop", "--region", type=_box, metavar="L,T,R,B", help="keep this part, in pixels or in shares from 0 to 1")
    add("--detail", choices=DETAILS, help="how finely pictures are seen (default: auto)")
    add("--pan-and-scan", action="store_true", default=None, help="Gemma 3: add crops of a long picture")
    add("--max-visual-tokens", type=positive, metavar="N", help=f"for all media (default: {AUTO_BUDGET} at auto)")
    add("--prune", dest="pruning_ratio", type=float, metavar="PERCENT", help="visual tokens to drop after the encoder")
    add("--relevance-weight", type=float, metavar="W", help="pruning: 0 keeps varied tokens, 1 relevant ones (0.5)")
    add("--prune-static", dest="static_pruning_ratio", type=float, metavar="PERCENT", help="unchanged video tokens")
    add("--min-frame-change", type=float, metavar="LEVELS", help="skip frames that change less, of 255; try 8")


def media_options(arguments: Namespace) -> dict[str, Any]:
    return given(arguments, (each.name for each in fields(MediaOptions)))


def attachments(arguments: Namespace, config: GenerationConfig) -> list[Attachment]:
    """Opens the files, so that a slip in an option or a name does not cost a download and an export."""
    config.validate()
    visuals = attach_videos(arguments.video, None, config) + attach_images(arguments.image, config)
    return visuals + attach_audios(arguments.audio, config)


def add_generation(parser: ArgumentParser, tokens: str = "%(default)s") -> None:
    """`tokens` describes the default limit of a command that has its own."""
    add = parser.add_argument_group("generating").add_argument
    add("--max-new-tokens", type=positive, default=DEFAULT_NEW_TOKENS, metavar="N", help=f"(default: {tokens})")
    add("--stop", action="append", metavar="TEXT", help="ends the answer; repeat for more")
    add("--keep-special-tokens", action="store_false", dest="skip_special_tokens", default=None, help="such as DocTags")
    add("--prediction", metavar="TEXT", help="what the answer is expected to be, to draft from")
    add(
        "--think",
        action=BooleanOptionalAction,
        dest="thinking",
        help="for a reasoning model (default: its template's choice)",
    )
    add("--reasoning-effort", choices=EFFORTS, help="how long it thinks, where its template knows of that")
    add("--tools", dest="tools_file", type=Path, metavar="FILE", help="a JSON list of tools, in OpenAI's form")
    add("--tool-choice", metavar="MODE", help="auto (default), none, required or a tool's name")
    add_draft_model(add)
    add_sampling(add)


def add_draft_model(add: Callable[..., object]) -> None:
    add("--draft-model", metavar="MODEL", help="a smaller model with the same tokenizer, to draft tokens")


def add_answer_form(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the answer's form").add_argument
    add("--schema", metavar="FILE", help="a JSON schema that the model is shown and held to")
    add("--no-by-field", action="store_false", dest="by_field", default=None, help="ask for a picture's fields at once")
    add_choices(add)
    add("--logprobs", action="store_const", const=1, help="put each token's log-probability in the JSON")


def add_choices(add: Callable[..., object]) -> None:
    add("--choices", nargs="+", metavar="A,B", help="score these answers; with commas, or each as an argument")


def add_sampling(add: Callable[..., object]) -> None:
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: the checkpoint's choice)")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that add up to P")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest tokens; 0 for all")
    add("--repetition-penalty", type=float, metavar="R", help="above 1 discourages repeats")
    add("--seed", type=int, metavar="N", help="makes sampling repeat")


def generation_options(arguments: Namespace) -> dict[str, Any]:
    options = config_options(arguments)
    if (schema := getattr(arguments, "schema", None)) is not None:
        options["schema"] = Schema.read(schema).value
    if file := getattr(arguments, "tools_file", None):
        options["tools"] = _tools(file)
    if choices := getattr(arguments, "choices", None):
        options["choices"] = choices if len(choices) > 1 else [each.strip() for each in choices[0].split(",")]
    return options | ({"stop_strings": set(arguments.stop)} if arguments.stop else {})


def _tools(file: Path) -> list[Any]:
    try:
        return Json(Json.parse(file.read_bytes(), str(file)).value, str(file)).expect(list, "a list of tools")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error


def config_options(arguments: Namespace) -> dict[str, Any]:
    """The flags that are named as GenerationConfig's fields are, and the seed."""
    options = with_implied_sampling(given(arguments, OPTION_NAMES))
    return options | {"rng_seed": secrets.randbits(32) if arguments.seed is None else arguments.seed}


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="(default: standard output)")


def check_output(target: Path, *inputs: Path | None) -> None:
    if any(path and path.exists() and target.exists() and path.samefile(target) for path in inputs):
        raise InputError(f"{target} is also the input. Give --output another file.")


def named_result(target: Path | None, formats: Collection[str], *inputs: Path | None) -> ResultFile | None:
    """The text file that --output names, if it does. `formats` are the endings that the command writes."""
    if target is None:
        return None
    check_output(target, *inputs)
    check_ending(target, formats)
    return ResultFile(target, is_named=True)


def check_output_folder(folder: Path, endings: Collection[str], inputs: str) -> None:
    """`endings` are those of the command's results, and `inputs` is what it calls its files."""
    if folder.is_file() or (folder.suffix.lower()[1:] in endings and not folder.exists()):
        raise InputError(f"Several {inputs} go to a folder, but {folder} names a file. Give --output a folder.")


@contextmanager
def output(result: ResultFile | None) -> Iterator[Callable[[str], object]]:
    """A function that writes text, by default to standard output. A file appears only once the block has succeeded."""
    if result is None:
        yield lambda text: print(text, end="", flush=True)
        return
    with result.writing() as file:
        yield lambda text: file.write(text.encode())
