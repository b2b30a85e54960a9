"""One request, as the thread that answers it sees it."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ovgenai.json_input import Json
from ovgenai.server import bodies
from ovgenai.server.bodies import Form
from ovgenai.server.policy import Policy
from ovgenai.server.service import Service


@dataclass
class Call:
    service: Service
    path: str
    body: bytes | dict[str, Any] = b""
    """JSON text, or the fields of an upload."""
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set when the client leaves."""
    model_name: str = ""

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
        self.model_name, pipeline = self.service.model(name, tasks)
        return pipeline
