"""Offers whatever is in the cache. A model that is pulled or removed meanwhile comes or goes at once."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ovgenai.export.options import ExportOptions
from ovgenai.package.cache import Entry
from ovgenai.package.manifest import Package
from ovgenai.pipelines.exporting import open_entry
from ovgenai.pipelines.tasks import TASKS
from ovgenai.server.models import Served


class Pulled:
    def __init__(self, load: Callable[[Package], Any], keep_alive: float) -> None:
        self._load, self._keep_alive = load, keep_alive
        self._known: dict[tuple[Any, str], Served] = {}

    def __call__(self) -> list[Served]:
        """Of several packages of one id, that with the default options has the id. The others get a suffix."""
        entries = [each for each in Entry.all() if each.is_whole and TASKS[each.package.task].served]
        entries.sort(key=lambda each: each.package.manifest.values.get("options") != asdict(ExportOptions()))
        known, taken = {}, set()
        for entry in entries:
            names = (entry.id, f"{entry.id}:{entry.weights}", entry.target.name)
            taken.add(name := next(each for each in names if each not in taken))
            key = entry.target, entry.package.fingerprint
            known[key] = self._known.get(key) or self._served(entry)
            known[key].name = name
        self._known = known
        return sorted(known.values(), key=lambda served: served.name.casefold())

    def _served(self, entry: Entry) -> Served:
        return Served(entry.id, lambda _: self._load(open_entry(entry)), self._keep_alive).know(
            entry.package, loads=False
        )
