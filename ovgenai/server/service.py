"""What every route has: the models, the policy and the counters."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason
from ovgenai.server.models import Models
from ovgenai.server.page.uploads import Uploads
from ovgenai.server.policy import Policy

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Service:
    def __init__(self, models: Models, policy: Policy) -> None:
        self.models, self.policy, self.registry = models, policy, CollectorRegistry()
        self.uploads = Uploads(2 * policy.max_upload)
        own: dict[str, Any] = {"namespace": "ovgenai", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        self.requests = Counter("requests", "Responses by route and status", ["route", "status"], **own)
        self._tokens = Counter("tokens", "Prompt, cached and completion tokens", ["model", "kind"], **own)
        self._cancelled = Counter("cancelled", "Answers that ended because their client left", ["model"], **own)
        self._first = Histogram("first_token_seconds", "Time to the first token", ["model"], buckets=_SECONDS, **own)

    def count(self, model: str, result: DecodedResults) -> None:
        for kind in ("prompt", "cached", "completion"):
            self._tokens.labels(model, kind).inc(getattr(result.usage, f"{kind}_tokens"))
        if result.usage.completion_tokens:
            self._first.labels(model).observe(result.perf_metrics.get_ttft().mean / 1000)
        self._cancelled.labels(model).inc(GenerationFinishReason.NONE in result.finish_reasons)
