"""The models that a server offers: those that it was given, or whatever is in the cache.

Each is loaded when it is wanted, and may be unloaded when it is idle. /v1/models describes it without loading it.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple, Self

from starlette.exceptions import HTTPException

from ovgenai import machine
from ovgenai.errors import Error, ModelError
from ovgenai.export.options import ExportOptions
from ovgenai.families.registry import read_modalities
from ovgenai.package.cache import Entry, folder_size
from ovgenai.package.manifest import EMBEDDING, GENERATION, RERANKING, TRANSCRIPTION, VISION, Package
from ovgenai.pipelines import internal
from ovgenai.pipelines.exporting import open_entry
from ovgenai.pipelines.tasks import TASKS, tasks_of
from ovgenai.runtime.request.adapters import AdapterConfig
from ovgenai.runtime.request.cancellation import check_cancelled
from ovgenai.runtime.tasks.scoring.texts import usual_length, vector_width
from ovgenai.server.middleware import log
from ovgenai.server.versions import Origin, Version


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
        facts["input_modalities"] = ["text", "image"] if VISION in package.components else ["text"]
        return facts | {"dimensions": vector_width(package)}
    return facts


_SHORT = 0.05
"""Memory is short when less than this share of it is available."""


@dataclass(eq=False)
class ServedModel:
    name: str
    load: Callable[..., Any]
    """Loads the model's pipeline. It never downloads, since a client can cause the call."""
    keep_alive: float = math.inf
    aliases: tuple[str, ...] = ()
    origin: Origin | None = None
    """Of a model that the server was given, whose files it watches."""
    base: "ServedModel | None" = None
    """Of an adapter: the model whose pipeline runs it."""
    version: Version = field(default_factory=lambda: Version(None))
    task: str | None = None
    is_known: threading.Event = field(default_factory=threading.Event)
    """Set once the model is ready. Until then its requests wait."""
    pipeline: Any = None
    refusal: str | None = None
    """Why its latest files are not served."""
    is_loading: bool = False
    users: int = 0
    last_use: float = 0
    _facts: dict[str, Any] = field(default_factory=lambda: describe(None, None))

    @classmethod
    def of(cls, name: str, pipeline: Any) -> Self:
        served = cls(name, lambda _: pipeline, pipeline=pipeline)
        return served.become(Version(internal.package_of(pipeline)), internal.task_of(pipeline))

    @property
    def owner(self) -> "ServedModel":
        return self.base or self

    @property
    def package(self) -> Package | None:
        return self.owner.version.package

    def attach(self, version: Package | Version, *, loads: bool) -> Self:
        version = version if isinstance(version, Version) else Version(version)
        assert version.package is not None
        self.pipeline = self.loaded(version) if loads else None
        self.last_use = time.monotonic()
        return self.become(version, tasks_of(version.package)[0])

    def become(self, version: Version, task: str | None) -> Self:
        self.version = version
        self.task = task
        self._facts = describe(version.package, task)
        self.is_known.set()
        return self

    def loaded(self, version: Version) -> Any:
        if version.adapters:
            return self.load(version.package, adapters=AdapterConfig(list(version.adapters.values())))
        return self.load(version.package)

    @property
    def card(self) -> dict[str, Any]:
        owner = self.owner
        card = owner._facts | {"loaded": owner.pipeline is not None}
        card["system_fingerprint"] = owner.version.fingerprint(self.name)
        card |= {"parent": owner.name} if self.base else {}
        return card | ({"refused_update": owner.refusal} if owner.refusal else {})


class Loan(NamedTuple):
    pipeline: Any
    fingerprint: str | None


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
            _wait_until_known(served, cancel)
            if served.owner.task in tasks:
                return served
        suited = [each.name for each in self.all() if each.owner.task in tasks or not each.owner.is_known.is_set()]
        others = f"Use {' or '.join(suited)}." if suited else "None of this server's models does."
        raise HTTPException(400 if name and named else 404, f"No model {name or ''!r} serves this route. {others}")

    def first_parser(self, cancel: threading.Event | None = None) -> str | None:
        """The name of the first model that transcribes pages."""
        for served in self.all():
            _wait_until_known(served, cancel)
            if served.card["parse"]:
                return served.name
        return None

    @contextmanager
    def lent(self, served: ServedModel, cancel: threading.Event | None = None) -> Iterator[Loan]:
        """Lends a model's pipeline, which stays loaded meanwhile, also if the model is replaced."""
        owner = served.owner
        with self._lock:
            owner.users += 1
        try:
            if owner.pipeline is None:
                self._load(owner, cancel)
            with self._lock:
                pipeline = owner.pipeline
                version = owner.version
            if version.adapters:
                pipeline = internal.with_adapters(pipeline, version.selection(served.name))
            yield Loan(pipeline, version.fingerprint(served.name))
        finally:
            with self._lock:
                owner.users -= 1
                owner.last_use = time.monotonic()

    def sweep(self) -> None:
        """Take up replaced files. Unload what has been idle too long, and more while memory is short."""
        for served in self._last_listed:
            if served.origin and served.is_known.is_set() and served.origin.has_changed():
                self._update(served, served.origin)
        self._unload(lambda served: time.monotonic() - served.last_use >= served.keep_alive)
        self._make_room(0)

    def _update(self, served: ServedModel, origin: Origin) -> None:
        """The old version serves until the new one has loaded, and goes on if it does not."""
        with self._loading:
            try:
                version = origin.open(served.version)
                assert version.package is not None
                if served.task not in tasks_of(version.package):
                    raise ModelError(f"The new package is for {version.package.task}, and not for {served.task}.")
                pipeline = served.loaded(version)
            except (Error, OSError, MemoryError) as error:
                served.refusal = "Its new files cannot be loaded. The server's log says why."
                log.warning("%s stays as it was. %s", served.name, error)
                return
            origin.accept()
            with self._lock:
                served.pipeline = pipeline
                served.refusal = None
                served.become(version, served.task)
        log.info("%s is now %s.", served.name, version.fingerprint(served.name))
        machine.release_memory()

    def _load(self, served: ServedModel, cancel: threading.Event | None) -> None:
        """Loads a model. Models load one at a time, so that each sees the memory that the last one left."""
        with self._loading:
            if served.pipeline is None and served.package:
                check_cancelled(cancel)
                served.is_loading = True
                try:
                    self._make_room(machine.memory_to_run(folder_size(served.package.folder)))
                    pipeline = served.loaded(served.version)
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


def _wait_until_known(served: ServedModel, cancel: threading.Event | None) -> None:
    while not served.owner.is_known.wait(0.2):
        check_cancelled(cancel)
