"""`ChatHistory`: a conversation that the caller keeps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ovgenai.errors import InputError


class ChatHistory:
    """OpenAI-style messages. Media that `generate` is given for a message stay with that message."""

    def __init__(self, messages: Iterable[Mapping[str, Any]] = ()) -> None:
        self._messages: list[dict[str, Any]] = []
        self._media: list[list[Any]] = []
        self._tools: list[Mapping[str, Any]] = []
        self._extra_context: dict[str, Any] = {}
        self.set_messages(messages)

    def __len__(self) -> int:
        return len(self._messages)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._messages)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._messages[index]

    def append(self, message: Mapping[str, Any]) -> None:
        if not isinstance(message, Mapping):
            raise InputError(f"Message {len(self)} is a {type(message).__name__}; give a dict with role and content.")
        self._messages.append(dict(message))
        self._media.append([])

    def pop(self) -> dict[str, Any]:
        if not self._messages:
            raise InputError("The history is empty.")
        self._media.pop()
        return self._messages.pop()

    def clear(self) -> None:
        self._messages = []
        self._media = []

    def get_messages(self) -> list[dict[str, Any]]:
        return list(self._messages)

    def set_messages(self, messages: Iterable[Mapping[str, Any]]) -> None:
        """A message keeps its media if it came from `get_messages`, or equals the one that stood in its place."""
        old = list(zip(self._messages, self._media, strict=True))
        messages = list(messages)
        by_identity = {id(message): media for message, media in old}
        self.clear()
        for index, message in enumerate(messages):
            self.append(message)
            unchanged = index < len(old) and old[index][1] and old[index][0] == message
            self._media[index] = by_identity.get(id(message)) or (old[index][1] if unchanged else [])

    def get_tools(self) -> list[Mapping[str, Any]]:
        return list(self._tools)

    def set_tools(self, tools: Sequence[Mapping[str, Any]]) -> None:
        self._tools = list(tools)

    def get_extra_context(self) -> dict[str, Any]:
        return dict(self._extra_context)

    def set_extra_context(self, extra_context: Mapping[str, Any]) -> None:
        self._extra_context = dict(extra_context)
