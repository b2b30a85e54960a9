"""Finds a checkpoint: a local folder, or a download from the Hugging Face hub."""

import glob
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints import hub
from ovgenai.export.checkpoints.foreign import foreign_downloads
from ovgenai.export.checkpoints.subfolders import subfolder_files
from ovgenai.export.options import local_folder, split_revision
from ovgenai.families.scoring.heads import HEAD_FILES
from ovgenai.package.manifest import CROSS_DECODER, DECODER, MANIFEST, TEXT_DECODER, UNFINISHED, graph_path
from ovgenai.package.peft import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from ovgenai.package.tensors import INDEX, SINGLE, shard_names
from ovgenai.settings import Settings

_SMALL = ["*.json", "*.jinja", "*.txt", "*.model", "*.spm"]
_PICKLED_WEIGHTS = ["pytorch_model.bin", "pytorch_model-*-of-*.bin"]
_UNWANTED = ["*/*", "consolidated*", "tekken.json", "trainer_state.json"]
"""The files that are not downloaded.

Subfolders hold other runtimes' exports. The next two are Mistral's copies of the weights and the vocabulary.
"""
_NOT_WEIGHTS = ["*.optimizer.npz"]
_SIDECARS = ["*mmproj*", "imatrix*", "*/imatrix*", "*imatrix.gguf"]
_SIDECARS += [f"{start}{name}-*" for name in ("mtp", "dflash", "eagle3", "dspark") for start in ("", "*/")]
"""GGUF files that lie beside a model's own: vision towers, calibration data and draft heads."""


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    """The checkpoint's folder, or a GGUF file."""
    revision: str
    """A hub commit, or for a local folder a stamp that changes when any of its files does."""
    ref: str | None = None
    """The hub branch, tag or commit that was asked for."""

    @property
    def record(self) -> dict[str, str]:
        """What a manifest keeps, for `is_unchanged`."""
        return {"model": self.name, "revision": self.revision} | ({"ref": self.ref} if self.ref else {})


def is_package(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / UNFINISHED).exists()


def is_exported(folder: Path) -> bool:
    """Whether ovgenai or optimum-cli wrote the folder."""
    paths = [graph_path(folder, name) for name in (TEXT_DECODER, DECODER, CROSS_DECODER)]
    return is_package(folder) or any(path.exists() or path.with_suffix(".bin").exists() for path in paths)


@dataclass(frozen=True)
class CheckpointInfo:
    """A model before its weights are downloaded."""

    fetch: Callable[[], Source]
    """Downloads the weights, of the same commit as the small files."""
    folder: Path | None
    """Has its small files. A GGUF model has none."""
    files: dict[str, int]
    """The bytes of the others that an export reads. Empty where the hub does not answer."""
    parameters: int | None = None
    missing: int = 0
    """How many of those bytes are not here yet."""
    gguf_architecture: str = ""
    """What the hub says of a repository's GGUF files."""


def look_up(model: str) -> CheckpointInfo:
    fetch = partial(find_source, model)
    folder = local_folder(model)
    if folder and folder.is_file():
        return CheckpointInfo(fetch, None, {folder.name: folder.stat().st_size})
    if folder:
        sizes = {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}
        return CheckpointInfo(fetch, folder, _files_to_read(folder, hub.Listing(files=sizes)))
    name, ref = split_revision(model)
    repository, _, kind = name.partition(":")
    if kind:
        listing = hub.any_listing(repository, ref)
        files = listing.matching(_gguf_patterns(kind), _SIDECARS)
    else:
        source = find_source(model, weights=False)
        folder = source.folder
        listing = hub.any_listing(repository, source.revision)
        fetch = partial(_with_weights, source, listing)
        files = _files_to_read(folder, listing)
    missing = sum(size for file, size in files.items() if not hub.is_downloaded(repository, listing.commit, file))
    return CheckpointInfo(fetch, folder, files, listing.parameters, missing, listing.gguf_architecture if kind else "")


def _files_to_read(folder: Path, listing: hub.Listing) -> dict[str, int]:
    choices = (listing.matching(patterns, _NOT_WEIGHTS) for patterns in _weight_patterns(folder, listing))
    return next(filter(None, choices), {}) | listing.matching(_literal(subfolder_files(folder)), [])


def find_source(model: str, *, weights: bool = True, ref: str | None = None) -> Source:
    """Finds a checkpoint in a folder or on the hub. `model` may end in `@revision`, which overrules `ref`."""
    if folder := local_folder(model):
        return Source(str(folder), folder, folder_stamp(folder))
    model, pinned = split_revision(model)
    if ":" in model:
        return _download_gguf(model, pinned or ref)
    ref = pinned or ref
    folder = _download_small_files(model, ref)
    if model.lower().endswith("gguf") and not (folder / "config.json").exists():
        raise ModelError(f"{model} has no config.json. Name one of its GGUF files, as in {model}:Q4_K_M.")
    source = Source(model, folder, folder.name, ref)
    if weights:
        return _with_weights(source, hub.any_listing(model, source.revision))
    _download_subfolders(source, weights=False)
    return source


def _download_small_files(model: str, ref: str | None) -> Path:
    """Without the hub, what another program downloaded serves too, though it took only one form of the vocabulary."""
    try:
        return hub.download(model, _SMALL, ref, _UNWANTED)
    except ModelError:
        if not hub.is_downloaded(model, ref or "main", "tokenizer.json"):
            raise
    return hub.download(model, ["*.json", "*.jinja"], ref, [*_UNWANTED, "vocab.json"])


def _with_weights(source: Source, listing: hub.Listing) -> Source:
    _download_subfolders(source, weights=True)
    for patterns in _weight_patterns(source.folder, listing):
        hub.download(source.name, patterns, source.revision, _NOT_WEIGHTS)
        if any(source.folder.glob("*.safetensors")) or is_exported(source.folder):
            break
    here = hub.Listing(files={path.name: 0 for path in source.folder.iterdir()})
    first, second = _weight_patterns(source.folder, listing)
    lacks_shards = (source.folder / INDEX).exists() and SINGLE not in here.files
    lacks_shards = lacks_shards and not here.files.keys() >= set(shard_names(source.folder / INDEX))
    if lacks_shards or not here.matching(first + second, _NOT_WEIGHTS):
        hub.check_nothing_missed(source.name, source.revision, first + second, _NOT_WEIGHTS)
    return source


def _download_subfolders(source: Source, *, weights: bool) -> None:
    if files := _literal(subfolder_files(source.folder, weights=weights)):
        hub.download(source.name, files, source.revision, [])


def _weight_patterns(folder: Path, listing: hub.Listing) -> list[list[str]]:
    """The first that has any files serves. A repository may hold its weights several times, in other types."""
    is_single = SINGLE in listing.files or (folder / SINGLE).exists() or not (folder / INDEX).exists()
    safe = [SINGLE] if is_single else _literal(shard_names(folder / INDEX))
    first = [*safe, ADAPTER_WEIGHTS, "openvino_*.xml", "openvino_*.bin", *HEAD_FILES]
    return [first, _PICKLED_WEIGHTS + foreign_downloads(folder)]


def _literal(names: list[str]) -> list[str]:
    return [glob.escape(name) for name in names]


def _gguf_patterns(kind: str) -> list[str]:
    ending = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in kind.removesuffix(".gguf"))
    return [f"{start}{ending}{shard}.gguf" for start in ("", "*[-._/]") for shard in ("", "-0????-of-0????")]


def _download_gguf(model: str, ref: str | None) -> Source:
    """Downloads a GGUF model named as `owner/name:Q4_K_M`, in any case, or with a whole file name after the colon."""
    repository, _, kind = model.partition(":")
    wanted = _gguf_patterns(kind)
    folder = hub.download(repository, wanted, ref, _SIDECARS)
    names = {path.relative_to(folder).as_posix(): 0 for path in folder.rglob("*.gguf")}
    found = hub.Listing(files=names).matching(wanted, _SIDECARS)
    if not found:
        hub.check_nothing_missed(repository, ref, wanted, _SIDECARS)
        raise ModelError(
            f"{repository} has no GGUF file whose name ends in {kind}. Check its list of files on the hub."
        )
    return Source(model, folder / min(found, key=lambda name: (len(name), name)), folder.name, ref)


def is_unchanged(record: Settings) -> bool:
    """Whether a source is still what a manifest recorded. Asks no server, and trusts a download that was deleted."""
    model = record.get("model", str)
    ref = record.get("ref", str, "") or None
    folder = local_folder(model)
    return (folder_stamp(folder) if folder else _downloaded_revision(model, ref)) in (None, record.get("revision", str))


def _downloaded_revision(model: str, ref: str | None) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    paths = (
        try_to_load_from_cache(model, name, revision=ref)
        for name in ("config.json", ADAPTER_CONFIG)
        if ":" not in model
    )
    return next((Path(path).parent.name for path in paths if isinstance(path, str)), None)


def folder_stamp(folder: Path) -> str:
    """The change time counts too, since copying tools restore the modification time."""
    paths = [folder] if folder.is_file() else sorted(folder.iterdir())
    with suppress(ModelError):  # an export reports it
        paths += [folder / name for name in subfolder_files(folder)]
    stats = [(path.name, path.stat()) for path in paths if path.is_file()]
    stamps = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:40]
