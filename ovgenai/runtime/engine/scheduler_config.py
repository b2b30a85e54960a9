"""openvino.genai's `SchedulerConfig`, as far as it has a meaning here."""

from dataclasses import dataclass
from typing import Any

from ovgenai.errors import unknown_option


@dataclass
class SchedulerConfig:
    enable_prefix_caching: bool = False
    max_num_batched_tokens: int = 256

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__:
            raise unknown_option(name, self.__dataclass_fields__)
        super().__setattr__(name, value)

    def _as_options(self) -> dict[str, Any]:
        return {"prefix_cache": self.enable_prefix_caching, "prefill_chunk": self.max_num_batched_tokens}
