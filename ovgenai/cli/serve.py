"""`ovgenai serve`."""

import ipaddress
import os
import re
import signal
import socket
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from ovgenai.cli import flags
from ovgenai.errors import InputError
from ovgenai.pipelines.auto import pipeline_for
from ovgenai.pipelines.tasks import TASKS
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.server.policy import Policy

_DRAIN_SECONDS = 120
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
    flags.add_model(parser)
    parser.add_argument("others", nargs="*", metavar="MODEL", help="more models; NAME=MODEL serves one under that name")
    add = parser.add_argument_group("serving").add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: %(default)s)")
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
    flags.add_loading(parser)


def main(arguments: Namespace) -> None:
    try:
        import uvicorn

        from ovgenai.server.app import create_app
    except ImportError as error:
        raise InputError(
            f'The server needs {error.name}. Install ovgenai with its extra: pip install ".[serve]"'
        ) from error
    models = _named([arguments.model, *arguments.others])
    with _listening(arguments.host, arguments.port) as listener:  # first, so that a busy port costs no loading
        address, port = listener.getsockname()[:2]
        policy = _policy(arguments, is_public=not ipaddress.ip_address(address).is_loopback)
        pipelines = _pipelines(models, arguments, policy)
        app = create_app(pipelines, policy)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS))
        signal.signal(signal.SIGTERM, server.handle_exit)  # uvicorn raises it again after draining, which would kill
        host = f"[{address}]" if ":" in address else address
        print(f"Serving {', '.join(models)} at http://{host}:{port}", file=sys.stderr, flush=True)
        server.run([listener])


def _pipelines(models: dict[str, str], arguments: Namespace, policy: Policy) -> dict[str, Any]:
    """Each conversation that may run keeps its prefix. A draft model is for the first model."""
    served = [name for name, task in TASKS.items() if task.served]
    options = {"prefix_cache": policy.max_running} | flags.load_options(arguments)
    if arguments.kv_cache_mb:
        options["kv_cache"] = arguments.kv_cache_mb << 20
    pipelines = {}
    for name, model in models.items():
        pipelines[name] = pipeline_for(model, arguments.device, served, **options)
        options.pop("draft_model", None)
    return pipelines


def _origin(text: str) -> str:
    """As a browser sends it."""
    if not re.fullmatch(r"\*|[\w+.-]+://[^/\s*]+/?", text):
        raise ArgumentTypeError(f"{text!r} is not of the form https://app.example or http://localhost:3000")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", text.lower().removesuffix("/"))


def _named(specifications: list[str]) -> dict[str, str]:
    models = {}
    for given in specifications:
        is_named = re.match(r"[\w./:-]+=.", given) and not Path(given).exists()
        name, model = given.split("=", 1) if is_named else (given, given)
        if name in models:
            raise InputError(f"Two models are called {name}. Give each its own name, as NAME=MODEL.")
        models[name] = model
    return models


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
