"""The f32 fallback: what overflows an encoder runs again on a copy that is loaded on demand and freed when idle."""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar, TypeVar
from weakref import WeakValueDictionary

from ovgenai.errors import InputError
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import Traits
from ovgenai.runtime.tasks.scoring.encoder import Encoder, NotFinite

T = TypeVar("T")
IDLE_SECONDS = 300.0


class GuardedEncoder:
    """Sessions of one model share the f32 copy for as long as any of them holds it."""

    _shared: ClassVar[WeakValueDictionary[tuple[str, str], Encoder]] = WeakValueDictionary()
    _loading = threading.Lock()

    def __init__(
        self, package: Package, options: LoadOptions, role: str, idle_seconds: float, others: Sequence[str] = ()
    ) -> None:
        if options.device.strip().upper() == "NPU":
            raise InputError("The NPU needs fixed sizes, and batches of texts have none. Use the CPU or a GPU.")
        is_number = isinstance(idle_seconds, int | float) and not isinstance(idle_seconds, bool)
        if not (is_number and 0 <= idle_seconds < math.inf):
            raise InputError(f"fallback_idle_seconds is {idle_seconds!r}; use a number of at least 0.")
        self._package, self._options, self._role, self._idle_seconds = package, options, role, idle_seconds
        self.compiler = Compiler(options, stages=0, has_vision=False, others=[role, *others], traits=Traits.of(package))
        self._usual, self.fingerprint = Encoder(package, self.compiler, role), package.whole_fingerprint()
        self._hold: threading.Timer | None = None

    def run(self, work: Callable[[Encoder], T]) -> T:
        try:
            return work(self._usual)
        except NotFinite:
            if self._options.precision == "f32":
                raise
        safe = self._safe()  # this call's own reference, which no idle session can take away
        try:
            return work(safe)
        finally:
            self._keep(safe)

    def _safe(self) -> Encoder:
        device = self.compiler.placements[self._role].device
        with self._loading:
            if (safe := self._shared.get(key := (self.fingerprint, device))) is None:
                warnings.warn(f"The {self._role} overflowed, so it is loaded again in f32.", stacklevel=2)
                options = replace(self._options, device=device, precision="f32", properties={}, overlay=None, dump=None)
                compiler = Compiler(options, stages=0, has_vision=False, others=[self._role])
                self._shared[key] = safe = Encoder(self._package, compiler, self._role)
            return safe

    def _keep(self, safe: Encoder) -> None:
        """The timer's list is this session's hold, and the timer empties it."""
        with self._loading:
            if self._hold:
                self._hold.cancel()
                self._hold.function()
            self._hold = threading.Timer(self._idle_seconds, [safe].clear)
            self._hold.daemon = True
            self._hold.start()
