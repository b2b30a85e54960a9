"""Finds a checkpoint: a local folder, or a download from the Hugging Face hub."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from ovgenai.errors import ModelError

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_WANTED = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors", "openvino_*.xml", "openvino_*.bin"]
_UNWANTED = ["*/*", "consolidated*"]
"""Subfolders hold other runtimes' exports; `consolidated` is Mistral's second copy of the weights."""


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    revision: str
    """A hub commit, or for a local folder a stamp that changes when any of its files does."""


def local_folder(model: str) -> Path | None:
    """The folder that `model` names, or None where it is a hub id."""
    path = Path(model).expanduser()
    if model and path.is_dir():
        return path.resolve()
    if path.is_file():
        raise ModelError(f"{model} is a file. Give the model's folder, or a hub id such as owner/name.")
    if not _HUB_ID.fullmatch(model):
        raise ModelError(f"The folder {model!r} does not exist. Give a model's folder, or a hub id such as owner/name.")
    return None


def find_source(model: str) -> Source:
    if folder := local_folder(model):
        return Source(str(folder), folder, folder_stamp(folder))
    folder = _download(model)
    return Source(model, folder, folder.name)


def downloaded_revision(model: str) -> str | None:
    """The hub commit that was last fetched for `model`. Asks no server."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(model, "config.json")
    return Path(path).parent.name if isinstance(path, str) else None


def folder_stamp(folder: Path) -> str:
    """The change time counts too, since copying tools restore the modification time."""
    stats = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
    facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:40]


def _download(model: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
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
