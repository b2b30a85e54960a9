"""The server's policy: the API key, allowed hosts and request limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Policy:
    api_key: str | None = None
    hosts: Sequence[str] = ()
    """Names that clients may call the server by, beside localhost and loopback addresses."""
    is_public: bool = False
    """Whether it listens beyond loopback. Any IP address then serves as its name."""
    media_hosts: Sequence[str] = ()
    """The hosts from which media may be fetched, each as `host` or `host:port`."""
    media_folder: Path | None = None

    max_body_mb: int = 32
    max_megapixels: int = 64
    """The limit for one picture, page or frame."""
    max_frames: int = 256
    """Pictures, pages and video frames in one request."""
    max_audio_seconds: int = 7200
    max_tokens: int = 4096
    """The limit for one answer."""
    max_running: int = 16
    max_queue: int = 64

    origins: Sequence[str] = ()
    """Sites whose pages may call the server, each as `https://app.example`, or `*`."""
    strict: bool = False
    """Whether an unknown field is refused."""

    @property
    def max_body(self) -> int:
        return self.max_body_mb << 20

    @property
    def max_upload(self) -> int:
        """The bytes of a file that the page uploads, and of all uploads that one request names."""
        return 8 * self.max_body
