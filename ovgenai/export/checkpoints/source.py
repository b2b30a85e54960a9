"""Finds a checkpoint: a local folder, or a download from the Hugging Face hub."""

import glob
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ovgenai.errors import ModelError
from ovgenai.export.checkpoints.foreign import foreign_downloads
from ovgenai.export.checkpoints.subfolders import subfolder_files
from ovgenai.export.options import local_folder
from ovgenai.families.scoring.heads import HEAD_FILES
from ovgenai.package.manifest import CROSS_DECODER, DECODER, MANIFEST, TEXT_DECODER, UNFINISHED, graph_path
from ovgenai.package.peft import ADAPTER_CONFIG
from ovgenai.settings import Settings

_SMALL = ["*.json", "*.jinja", "*.txt", "*.model", "*.spm"]
_WEIGHTS = ["*.safetensors", "openvino_*.xml", "openvino_*.bin", *HEAD_FILES]
_PICKLED_WEIGHTS = ["pytorch_model.bin", "pytorch_model-*-of-*.bin"]
_UNWANTED = ["*/*", "consolidated*"]
"""Subfolders hold other runtimes' exports; `consolidated` is Mistral's second copy of the weights."""


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    """Or a GGUF file."""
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
    """By ovgenai or by optimum-cli."""
    paths = [graph_path(folder, name) for name in (TEXT_DECODER, DECODER, CROSS_DECODER)]
    return is_package(folder) or any(path.exists() or path.with_suffix(".bin").exists() for path in paths)


def find_source(model: str, *, weights: bool = True, ref: str | None = None) -> Source:
    if folder := local_folder(model):
        return Source(str(folder), folder, folder_stamp(folder))
    if ":" in model:
        return _download_gguf(model, ref)
    folder = _download(model, _SMALL + _WEIGHTS if weights else _SMALL, ref, _UNWANTED)
    if model.lower().endswith("gguf") and not (folder / "config.json").exists():
        raise ModelError(f"{model} has no config.json. Name one of its GGUF files, as in {model}:Q4_K_M.")
    further = [glob.escape(name) for name in subfolder_files(folder, weights=weights)]
    if weights and not any(folder.glob("*.safetensors")) and not is_exported(folder):
        further += _PICKLED_WEIGHTS + foreign_downloads(folder)
    if further:
        _download(model, further, folder.name, ["*.optimizer.npz"])  # of the same commit
    return Source(model, folder, folder.name, ref)


def _download_gguf(model: str, ref: str | None) -> Source:
    """`owner/name:Q4_K_M`, in any case, or with a whole file name after the colon."""
    repository, _, kind = model.partition(":")
    ending = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in kind.removesuffix(".gguf"))
    wanted = [f"{start}{ending}{shard}.gguf" for start in ("", "*[-._/]") for shard in ("", "-0????-of-0????")]
    folder = _download(repository, wanted, ref, ["*mmproj*"])
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf") if "mmproj" not in path.name]
    if not (found := [name for name in names if any(fnmatchcase(name, pattern) for pattern in wanted)]):
        raise ModelError(
            f"{repository} has no GGUF file whose name ends in {kind}. Check its list of files on the hub."
        )
    return Source(model, folder / min(found, key=lambda name: (len(name), name)), folder.name, ref)


def is_unchanged(record: Settings) -> bool:
    """Whether a source is still what a manifest recorded. Asks no server, and trusts a download that was deleted."""
    model, ref = record.get("model", str), record.get("ref", str, "") or None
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


def _download(model: str, wanted: list[str], ref: str | None, unwanted: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(model, revision=ref, allow_patterns=wanted, ignore_patterns=unwanted))
    except errors.GatedRepoError as error:
        remedy = f"Accept its terms at https://huggingface.co/{model}, then run `hf auth login` or set HF_TOKEN."
        raise ModelError(f"{model} is a gated model. {remedy}") from error
    except errors.RepositoryNotFoundError as error:
        remedy = "Check the spelling; for a private model run `hf auth login` or set HF_TOKEN."
        raise ModelError(f"{model} is neither a folder nor a model on the Hugging Face hub. {remedy}") from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise ModelError(
            f"{model} is not a folder and has not been downloaded, and the Hugging Face hub is offline or refused it. "
            "Check the name, the connection and HF_HUB_OFFLINE, or give a local folder."
        ) from error
    except Exception as error:  # the hub's HTTP client, and so its exception types, differ between releases
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot download {model}: {cause} Check the name, or give a local folder.") from error
