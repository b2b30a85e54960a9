"""`ovgenai serve`."""

import ipaddress
import math
import os
import re
import socket
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from ovgenai.cli import flags
from ovgenai.errors import InputError
from ovgenai.package.bundles import bundled_models, installed_model
from ovgenai.pipelines.auto import pipeline_for
from ovgenai.pipelines.loading import package_for
from ovgenai.pipelines.tasks import TASKS
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.server.policy import Policy

_KEEP_ALIVE = 300.0
_LIMITS = {
    "max_body_mb": "of a request, and of the media that it has fetched",
    "max_megapixels": "of a picture, page or frame",
    "max_frames": "pictures, pages and video frames in a request",
    "max_audio_seconds": "of a file to transcribe",
    "max_tokens": "of an answer",
    "max_running": "requests at once",
    "max_queue": "requests that may wait; more get 429",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="or a bundle (default: all that has been pulled)")
    parser.add_argument("others", nargs="*", metavar="MODEL", help="more models; NAME=MODEL serves one under that name")
    flags.add_exporting(parser)
    add = parser.add_argument_group("serving").add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: %(default)s)")
    add("--keep-alive", type=_duration, metavar="TIME", help="for an idle model (default: 5m; a named one stays)")
    add("--lora", action="append", default=[], metavar="NAME=PATH", help="an adapter of the first model, as a model")
    add("--api-key", metavar="KEY", help="that clients must send (default: $OVGENAI_API_KEY, or none)")
    add("--allow-host", action="append", dest="hosts", metavar="NAME", help="a further name of this server")
    add(
        "--allow-origin",
        action="append",
        type=_origin,
        dest="origins",
        metavar="URL",
        help="a site whose pages may call it, or *",
    )
    add("--strict", action="store_true", help="refuse a field that is unknown, in place of ignoring it")
    add("--media-host", action="append", dest="media_hosts", metavar="HOST[:PORT]", help="fetch media URLs from it")
    add("--media-folder", type=Path, metavar="DIR", help="let requests name files in it")
    for name, meaning in _LIMITS.items():
        kind = flags.whole if name == "max_queue" else flags.positive
        add(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=f"{meaning} (default: {getattr(Policy, name)})")
    add(
        "--kv-cache-mb", type=flags.positive, metavar="N", help=f"of each model (default: {LoadOptions.kv_cache >> 20})"
    )
    flags.add_draft_model(add)
    flags.add_loading(parser, profiles=False)


def main(arguments: Namespace) -> None:
    try:
        from ovgenai.server.app import app_for
        from ovgenai.server.models import Models, Pulled, ServedModel
        from ovgenai.server.running import running
        from ovgenai.server.versions import Origin
    except ImportError as error:
        raise InputError(
            f'The server needs {error.name}. Install ovgenai with its extra: pip install ".[serve]"'
        ) from error
    named = _with_bundles(flags.named([arguments.model, *arguments.others] if arguments.model is not None else []))
    adapters = _adapters(arguments.lora, named)
    open_model = partial(package_for, options=flags.load_options(arguments) | {"device": arguments.device})
    with _listening(arguments.host, arguments.port) as listener:  # first, so that a busy port costs no loading
        address, port = listener.getsockname()[:2]
        policy = _policy(arguments, is_public=not ipaddress.ip_address(address).is_loopback)
        loaders = _loaders(arguments, policy)
        keep_alive = (math.inf if named else _KEEP_ALIVE) if arguments.keep_alive is None else arguments.keep_alive
        served: list[ServedModel] = []
        for name, (model, aliases) in named.items():
            origin = Origin(model, {} if served else adapters, open_model)
            served.append(ServedModel(name, next(loaders), keep_alive, aliases, origin))
        served += [ServedModel(name, served[0].load, base=served[0]) for name in adapters]
        models = Models((lambda: served) if named else Pulled(next(loaders), keep_alive))
        names = ", ".join(each.name for each in models.all()) or "whatever `ovgenai pull` gets"
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        with running(app_for(models, policy), listener, f"Serving {names} at {url}") as wait:
            for each in served:
                if each.origin:
                    each.attach(each.origin.open(), loads=True)
                    each.origin.accept()
            wait(models.sweep)


def _adapters(specifications: list[str], models: Collection[str]) -> dict[str, Path]:
    if specifications and not models:
        raise InputError("--lora needs a MODEL. Name the base that the adapters were trained on.")
    adapters: dict[str, Path] = {}
    for each in specifications:
        name, _, path = each.partition("=")
        if not (name and path):
            raise InputError(f"--lora is {each!r}; give NAME=PATH.")
        flags.check_new_name(name, [*models, *adapters])
        adapters[name] = Path(path).expanduser()
    return adapters


def _loaders(arguments: Namespace, policy: Policy) -> Iterator[Callable[..., Any]]:
    """A loader for each model.

    Each conversation that may run keeps its prefix. A draft model is for the first model.
    """
    if arguments.model is None and (given := flags.export_options(arguments) | flags.given(arguments, ["draft_model"])):
        raise InputError(
            f"--{next(iter(given)).replace('_', '-')} needs a MODEL. Name one, or pull it with its options."
        )
    options: dict[str, Any] = {"prefix_cache": policy.max_running} | flags.load_options(arguments)
    if arguments.kv_cache_mb:
        options["kv_cache"] = arguments.kv_cache_mb << 20
    tasks = [name for name, task in TASKS.items() if task.served]
    while True:
        yield partial(pipeline_for, device=arguments.device, tasks=tasks, **options)
        options.pop("draft_model", None)


def _with_bundles(models: dict[str, str]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Each model and its aliases. One from a bundle goes by its own name, and by its path too."""
    found: dict[str, tuple[str, tuple[str, ...]]] = {}
    for name, model in models.items():
        bundled = bundled_models(Path(model))
        if not bundled or (name != model and len(bundled) == 1):
            found[name] = str(next(iter(bundled.values()), installed_model(model) or model)), ()
        elif name != model:
            raise InputError(f"{model} holds several models, which cannot all be called {name}. Name one's folder.")
        else:
            found |= {own: (str(path), (str(path), model)) for own, path in bundled.items()}
    return found


def _duration(text: str) -> float:
    match = re.fullmatch(r"(-?\d+(?:\.\d+)?)([smh]?)", text)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a time such as 30, 5m or 1h, or -1 for ever")
    return math.inf if float(match[1]) < 0 else float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def _origin(text: str) -> str:
    """Checks an origin, and returns it as a browser sends it."""
    if not re.fullmatch(r"\*|[\w+.-]+://[^/\s*]+/?", text):
        raise ArgumentTypeError(f"{text!r} is not of the form https://app.example or http://localhost:3000")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", text.lower().removesuffix("/"))


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from error


def _policy(arguments: Namespace, *, is_public: bool) -> Policy:
    given = flags.given(arguments, (field.name for field in fields(Policy)))
    policy = Policy(**{"api_key": os.environ.get("OVGENAI_API_KEY")} | given, is_public=is_public)  # type: ignore[arg-type]
    if arguments.api_key == "":
        raise InputError("--api-key is empty. Give a key, or leave it out.")
    if policy.media_folder and not policy.media_folder.is_dir():
        raise InputError(f"--media-folder is {policy.media_folder}, which is no folder. Give one.")
    for host in policy.media_hosts:
        if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", host):
            raise InputError(f"--media-host is {host!r}; give a name or an address, and perhaps a port.")
    if is_public and not policy.api_key:
        warnings.warn(f"Anyone who reaches {arguments.host} can use this server. Set OVGENAI_API_KEY.", stacklevel=1)
    return policy
