"""Keeping models: pulling and updating them, and finding and freeing the checkpoints that they came from."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints import hub
from ovgenai.export.checkpoints.source import find_source, is_exported
from ovgenai.export.options import split_revision
from ovgenai.package import cache
from ovgenai.package.manifest import Package
from ovgenai.pipelines.exporting import CachedModel


def pull(model: str, options: dict[str, Any]) -> tuple[Package, bool]:
    """The newest of its revision, and whether that is new here."""
    cached = CachedModel.of(model, options)
    commit = None
    package = cached.current()
    if package and cached.folder and is_exported(cached.folder):
        cache.packages_folder().mkdir(parents=True, exist_ok=True)
        cache.link(cached.target, package, find_source(model).record)
    if package and not cached.folder:
        try:
            commit = hub.listing(_repository(cached.name), split_revision(cached.name)[1]).commit
        except ModelError as error:
            warnings.warn(f"{model} stays as it is, and may be out of date. {error}", stacklevel=2)
    if package and commit in (None, cache.Entry.at(cached.target).revision):
        return package, False
    return cached.fetch(True, commit), True


def entries_of(model: str) -> list[cache.Entry]:
    """A model's cache entries, in any weights, and of any revision unless it has an @.

    A folder that has been deleted still names its entries.
    """
    names = {model, str(Path(model).expanduser().resolve())} if model else set()
    return [each for each in cache.Entry.all() if names & {each.id, each.source.values.get("model"), each.target.name}]


def repositories(entry: cache.Entry) -> set[str]:
    """The hub repositories of an entry's checkpoint, and of any adapter or base."""
    records = [entry.source.values, *entry.source.get("with", list, [])]
    return {_repository(record["model"]) for record in records if "model" in record}


class Checkpoints:
    """The downloads in huggingface_hub's cache, which other programs share."""

    def __init__(self) -> None:
        from huggingface_hub import scan_cache_dir

        folder = hub.downloads_folder()
        self._scan = scan_cache_dir(folder) if folder.is_dir() else None
        found = self._scan.repos if self._scan else ()
        self._repositories = {each.repo_id: each for each in found if each.repo_type == "model"}

    def size(self, names: Iterable[str]) -> int:
        return sum(self._repositories[name].size_on_disk for name in self._repositories.keys() & set(names))

    def commits(self, model: str) -> list[str]:
        """All the downloaded commits of a model's repository, or the one that `model` pins."""
        ref = split_revision(model)[1]
        known = self._repositories.get(_repository(model))
        revisions = known.revisions if known else ()
        return [each.commit_hash for each in revisions if ref in (None, each.commit_hash, *each.refs)]

    def remove(self, model: str) -> int:
        """Returns the bytes that it freed."""
        if not (self._scan and (commits := self.commits(model))):
            return 0
        own = replace(self._scan, repos=frozenset([self._repositories[_repository(model)]]))  # a fork shares commits
        plan = own.delete_revisions(*commits)
        plan.execute()
        return plan.expected_freed_size


def _repository(model: str) -> str:
    return split_revision(model)[0].partition(":")[0]
