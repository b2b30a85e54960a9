"""One request, as the thread that answers it sees it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ovgenai.json_input import Json
from ovgenai.runtime.request.cancellation import cancelled_by
from ovgenai.runtime.request.results import DecodedResults
from ovgenai.server import bodies
from ovgenai.server.bodies import Form
from ovgenai.server.policy import Policy
from ovgenai.server.service import Service


@dataclass
class Call:
    service: Service
    path: str
    notes: dict[str, Any]
    """For its line in the log."""
    body: bytes | dict[str, Any] = b""
    """JSON text, or the fields of an upload."""
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set when the client leaves."""
    _loans: ExitStack = field(default_factory=ExitStack)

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

    def pipeline(self, name: str | None, *tasks: str) -> Any:
        """It stays loaded until the request ends."""
        served = self.service.models.find(name, tasks)
        self.notes["model"] = served.name
        return self._loans.enter_context(self.service.models.lent(served))

    @property
    def model_name(self) -> str:
        return self.notes["model"]

    def count(self, result: DecodedResults) -> None:
        self.notes |= {"prompt_tokens": result.usage.prompt_tokens, "completion_tokens": result.usage.completion_tokens}
        self.service.count(self.model_name, result)

    @contextmanager
    def running(self) -> Iterator[None]:
        with cancelled_by(self.cancel), self._loans:
            yield
