"""The models that a server offers: those that it was given, or whatever is in the cache.

Each is loaded when it is wanted, and may be unloaded when it is idle. /v1/models describes it without loading it.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, Self

from starlette.exceptions import HTTPException

from ovgenai import machine
from ovgenai.errors import Error, ModelError
from ovgenai.export.options import ExportOptions
from ovgenai.families.registry import read_modalities
from ovgenai.families.scoring.pooling import Pooling
from ovgenai.package.cache import Entry, folder_size
from ovgenai.package.manifest import EMBEDDING, GENERATION, RERANKING, TRANSCRIPTION, Package
from ovgenai.pipelines import internal
from ovgenai.pipelines.exporting import open_entry
from ovgenai.pipelines.tasks import TASKS, tasks_of
from ovgenai.runtime.request.cancellation import check_cancelled
from ovgenai.runtime.tasks.scoring.texts import usual_length
from ovgenai.settings import Settings


def describe(package: Package | None, task: str | None) -> dict[str, Any]:
    card: dict[str, Any] = {"task": task, "context_length": None, "input_modalities": [], "dimensions": None}
    card |= {"chat": task == GENERATION, "parse": False}
    with suppress(ModelError):  # loading it will say what is damaged
        return card | (_facts(package) if package else {})
    return card


def _facts(package: Package) -> dict[str, Any]:
    length = usual_length(package) if package.task in (EMBEDDING, RERANKING) else package.decoder.context_length
    facts = {"context_length": length, "input_modalities": ["audio" if package.task == TRANSCRIPTION else "text"]}
    if package.task == GENERATION and (modalities := read_modalities(package.folder)):
        return facts | {"input_modalities": ["text", *modalities.tags], "parse": bool(modalities.page_reader)}
    if package.task == EMBEDDING:
        width = Settings.read(package.folder / "config.json").count("hidden_size")
        return facts | {"dimensions": width * len(Pooling.read(package.folder).modes)}
    return facts


_SHORT = 0.05
"""Memory is short when less than this share of it is available."""


@dataclass(eq=False)
class ServedModel:
    name: str
    load: Callable[[Package], Any]
    """Loads the model's pipeline. It never downloads, since a client can cause the call."""
    keep_alive: float = math.inf
    aliases: tuple[str, ...] = ()
    package: Package | None = None
    task: str | None = None
    is_known: threading.Event = field(default_factory=threading.Event)
    """Set once the model is ready. Until then its requests wait."""
    pipeline: Any = None
    is_loading: bool = False
    users: int = 0
    last_use: float = 0

    @classmethod
    def of(cls, name: str, pipeline: Any) -> Self:
        served = cls(name, lambda _: pipeline, package=internal.package_of(pipeline), task=internal.task_of(pipeline))
        served.pipeline = pipeline
        served.is_known.set()
        return served

    def attach(self, package: Package, *, loads: bool) -> Self:
        self.pipeline = self.load(package) if loads else None
        self.last_use = time.monotonic()
        self.package = package
        self.task = tasks_of(package)[0]
        self.is_known.set()
        return self

    @property
    def card(self) -> dict[str, Any]:
        facts = self._facts if self.is_known.is_set() else describe(None, None)
        return facts | {"loaded": self.pipeline is not None}

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return describe(self.package, self.task)


class Models:
    def __init__(self, listed: Callable[[], Iterable[ServedModel]]) -> None:
        """`listed` gives those on offer now."""
        self._listed = listed
        self._lock = threading.Lock()
        self._loading = threading.Lock()
        self._last_listed = list(listed())
        """The models that were last listed. Listing reads the disk, which an idle server should leave alone."""

    def all(self) -> list[ServedModel]:
        with self._lock:
            self._last_listed = list(self._listed())
            return self._last_listed

    def named(self, name: str) -> list[ServedModel]:
        """The models that have this name, or else those whose name has it as its last part."""
        models = [(each, (each.name, *each.aliases)) for each in self.all()]
        exact = [each for each, names in models if name in names]
        return exact or [each for each, names in models if name in (PurePath(one).name for one in names)]

    def find(self, name: str | None, tasks: Collection[str], cancel: threading.Event | None = None) -> ServedModel:
        """The model of this name, or without a name the first that suits the route."""
        named = self.named(name) if name else self.all()
        for served in named:
            while not served.is_known.wait(0.2):
                check_cancelled(cancel)
            if served.task in tasks:
                return served
        suited = [each.name for each in self.all() if each.task in tasks or not each.is_known.is_set()]
        others = f"Use {' or '.join(suited)}." if suited else "None of this server's models does."
        raise HTTPException(400 if name and named else 404, f"No model {name or ''!r} serves this route. {others}")

    @contextmanager
    def lent(self, served: ServedModel, cancel: threading.Event | None = None) -> Iterator[Any]:
        """Lends a model's pipeline, which stays loaded meanwhile."""
        with self._lock:
            served.users += 1
        try:
            if served.pipeline is None:
                self._load(served, cancel)
            yield served.pipeline
        finally:
            with self._lock:
                served.users = served.users - 1
                served.last_use = time.monotonic()

    def sweep(self) -> None:
        """Unload what has been idle too long, and more while memory is short."""
        self._unload(lambda served: time.monotonic() - served.last_use >= served.keep_alive)
        self._make_room(0)

    def _load(self, served: ServedModel, cancel: threading.Event | None) -> None:
        """Loads a model. Models load one at a time, so that each sees the memory that the last one left."""
        with self._loading:
            if served.pipeline is None and served.package:
                check_cancelled(cancel)
                served.is_loading = True
                try:
                    self._make_room(machine.memory_to_run(folder_size(served.package.folder)))
                    pipeline = served.load(served.package)
                except Exception as error:
                    self._check_offered(served)
                    if not isinstance(error, Error):
                        raise
                    cause = str(error).replace(str(served.package.folder), served.name)
                    raise Error(f"Cannot load {served.name}: {cause}") from error  # no fault of the client's
                finally:
                    served.is_loading = False
                self._check_offered(served)
                served.pipeline = pipeline

    def _check_offered(self, served: ServedModel) -> None:
        """A model can be removed between being found and being marked as in use."""
        if served not in self.all():
            raise HTTPException(404, f"The model {served.name!r} has been removed. Pull it again, or use another.")

    def _make_room(self, size: int) -> None:
        def is_short(_: ServedModel) -> bool:
            memory = machine.memory()
            return memory.available < size + _SHORT * memory.total

        self._unload(is_short)

    def _unload(self, is_due: Callable[[ServedModel], bool]) -> None:
        """The one that was used longest ago goes first."""
        for served in sorted(self._last_listed, key=lambda each: each.last_use):
            with self._lock:
                if served.pipeline is None or served.users or served.keep_alive == math.inf or not is_due(served):
                    continue
                served.pipeline = None
            machine.release_memory()


class Pulled:
    def __init__(self, load: Callable[[Package], Any], keep_alive: float) -> None:
        self._load = load
        self._keep_alive = keep_alive
        self._known: dict[tuple[Any, str], ServedModel] = {}

    def __call__(self) -> list[ServedModel]:
        """The cache's models.

        If packages share an id, the one with default options keeps it, and the others get a suffix.
        """
        entries = [each for each in Entry.all() if each.is_whole and TASKS[each.package.task].served]
        entries.sort(key=lambda each: each.package.manifest.values.get("options") != asdict(ExportOptions()))
        known = {}
        taken = set()
        for entry in entries:
            names = (entry.id, f"{entry.id}:{entry.weights}", entry.target.name)
            name = next(each for each in names if each not in taken)
            taken.add(name)
            key = entry.target, entry.package.fingerprint
            known[key] = self._known.get(key) or self._served(entry)
            known[key].name = name
        self._known = known
        return sorted(known.values(), key=lambda served: served.name.casefold())

    def _served(self, entry: Entry) -> ServedModel:
        return ServedModel(entry.id, lambda _: self._load(open_entry(entry)), self._keep_alive).attach(
            entry.package, loads=False
        )
