"""What a route works with: the server's models, policy and counters, and the call that it answers."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from ovgenai.json_input import Json
from ovgenai.runtime.byte_cache import ByteCache
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason
from ovgenai.server import bodies
from ovgenai.server.bodies import Form
from ovgenai.server.files import Uploads
from ovgenai.server.models import Models, ServedModel
from ovgenai.server.policy import Policy

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_ITEM_BYTES = 16 << 20


class Service:
    def __init__(self, models: Models, policy: Policy) -> None:
        self.models = models
        self.policy = policy
        self.registry = CollectorRegistry()
        self.uploads = Uploads(2 * policy.max_upload)
        self.items: ByteCache[np.ndarray] = ByteCache(_ITEM_BYTES)
        """The latest output items of /v1/responses as JSON, for clients that refer to them by id."""
        own: dict[str, Any] = {"namespace": "ovgenai", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        self.requests = Counter("requests", "Responses by route and status", ["route", "status"], **own)
        self._tokens = Counter("tokens", "Prompt, cached and completion tokens", ["model", "kind"], **own)
        self._cancelled = Counter("cancelled", "Answers that ended because their client left", ["model"], **own)
        self.pages = Counter("pages", "Parsed pages, by what read them", ["model", "source"], **own)
        self._first = Histogram("first_token_seconds", "Time to the first token", ["model"], buckets=_SECONDS, **own)

    def count(self, model: str, result: DecodedResults) -> None:
        for kind in ("prompt", "cached", "completion"):
            self._tokens.labels(model, kind).inc(getattr(result.usage, f"{kind}_tokens"))
        if result.usage.completion_tokens:
            self._first.labels(model).observe(result.perf_metrics.get_ttft().mean / 1000)
        self._cancelled.labels(model).inc(GenerationFinishReason.NONE in result.finish_reasons)


@dataclass
class Call:
    service: Service
    path: str
    notes: dict[str, Any]
    """Fields for the request's line in the log."""
    body: bytes | dict[str, Any] = b""
    """JSON text, or the fields of an upload."""
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set when the client leaves."""
    _loans: ExitStack = field(default_factory=ExitStack)
    _fingerprint: str | None = None

    @property
    def policy(self) -> Policy:
        return self.service.policy

    @cached_property
    def json(self) -> Json:
        return (
            Json(self.body) if isinstance(self.body, dict) else Json.parse(self.body, "The body", self.policy.max_body)
        )

    def read(self, form: type[Form]) -> Form:
        return bodies.read(form, self.json.expect(dict, "an object"), strict=self.policy.strict)

    def served(self, name: str | None, *tasks: str) -> ServedModel:
        served = self.service.models.find(name, tasks, self.cancel)
        self.notes["model"] = served.name
        self._fingerprint = served.owner.version.fingerprint(served.name)
        return served

    def pipeline(self, name: str | None, *tasks: str) -> Any:
        """A model's pipeline, which stays loaded until the request ends."""
        loan = self._loans.enter_context(self.service.models.lent(self.served(name, *tasks), self.cancel))
        self._fingerprint = loan.fingerprint
        return loan.pipeline

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of a reply that say what answered."""
        return {"model": self.model_name, "system_fingerprint": self._fingerprint}

    @property
    def model_name(self) -> str:
        return self.notes["model"]

    def count(self, result: DecodedResults) -> None:
        for name in ("prompt_tokens", "completion_tokens"):
            self.notes[name] = self.notes.get(name, 0) + getattr(result.usage, name)
        self.service.count(self.model_name, result)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._loans:
            yield
