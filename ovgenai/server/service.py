"""What every route has: the models, the policy and the counters."""

from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.exceptions import HTTPException

from ovgenai.package.manifest import TASKS
from ovgenai.pipelines import internal
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason
from ovgenai.server.policy import Policy

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Service:
    def __init__(self, pipelines: Mapping[str, Any], policy: Policy) -> None:
        self.pipelines, self.policy, self.registry = dict(pipelines), policy, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "ovgenai", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        self.requests = Counter("requests", "Responses by route and status", ["route", "status"], **own)
        self._tokens = Counter("tokens", "Prompt, cached and completion tokens", ["model", "kind"], **own)
        self._cancelled = Counter("cancelled", "Answers that ended because their client left", ["model"], **own)
        self._first = Histogram("first_token_seconds", "Time to the first token", ["model"], buckets=_SECONDS, **own)

    def model(self, name: str | None, tasks: Collection[str] = TASKS) -> tuple[str, Any]:
        """By its name or the last part of that. Without a name, the first that suits the route."""
        suited = [known for known, pipeline in self.pipelines.items() if internal.task_of(pipeline) in tasks]
        named = [known for known in self.pipelines if PurePath(known).name == name]
        named = [name] if name in self.pipelines else named
        if found := [known for known in suited if known in named or not name]:
            return found[0], self.pipelines[found[0]]
        others = f"Use {' or '.join(suited)}." if suited else "None of this server's models does."
        raise HTTPException(400 if named else 404, f"No model {name or ''!r} serves this route. {others}")

    def count(self, model: str, result: DecodedResults) -> None:
        for kind in ("prompt", "cached", "completion"):
            self._tokens.labels(model, kind).inc(getattr(result.usage, f"{kind}_tokens"))
        if result.usage.completion_tokens:
            self._first.labels(model).observe(result.perf_metrics.get_ttft().mean / 1000)
        self._cancelled.labels(model).inc(GenerationFinishReason.NONE in result.finish_reasons)
