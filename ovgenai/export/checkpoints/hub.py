"""Calls to the Hugging Face hub, and a true message for each way in which they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ovgenai.errors import ModelError

_PATIENCE = 20
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


@dataclass(frozen=True)
class Listing:
    commit: str = ""
    files: dict[str, int] = field(default_factory=dict)
    """The bytes of each."""
    parameters: int | None = None
    gguf_architecture: str = ""

    def matching(self, wanted: list[str], unwanted: list[str]) -> dict[str, int]:
        from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

        names = filter_repo_objects(self.files, allow_patterns=wanted, ignore_patterns=unwanted)
        return {name: self.files[name] for name in names}


def listing(model: str, ref: str | None) -> Listing:
    """The sizes come from the tree, since mirrors leave them out of a model's card."""
    from huggingface_hub import list_repo_tree, model_info

    with _explained(model, ref):
        info = model_info(model, revision=ref, timeout=_PATIENCE)
        tree = list_repo_tree(model, revision=info.sha, recursive=True)
        files = {each.path: each.size for each in tree if hasattr(each, "size")}
    parameters = info.safetensors.total if info.safetensors else None
    return Listing(info.sha or "", files, parameters, str((info.gguf or {}).get("architecture") or ""))


def any_listing(model: str, ref: str | None) -> Listing:
    """A repository's listing, empty where the hub does not answer: an earlier download may still serve, and else a new
    one says why.
    """
    try:
        return listing(model, ref)
    except ModelError:
        return Listing()


def download(model: str, wanted: list[str], ref: str | None, unwanted: list[str]) -> Path:
    """A mirror may list a branch at a commit that it lacks. The config's commit then serves, as in transformers."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download

    snapshot = partial(snapshot_download, model, allow_patterns=wanted, ignore_patterns=unwanted)
    with _explained(model, ref):
        try:
            return Path(snapshot(revision=ref))
        except errors.LocalEntryNotFoundError as error:
            if _status(error.__cause__) != 404:
                raise
        return Path(snapshot(revision=Path(hf_hub_download(model, "config.json", revision=ref)).parent.name))


def check_nothing_missed(model: str, ref: str | None, wanted: list[str], unwanted: list[str]) -> None:
    """For a download that lacks files. Older clients give what they have, in silence, when the hub refuses the rest."""
    found = listing(model, ref)
    if missed := [name for name in found.matching(wanted, unwanted) if not is_downloaded(model, found.commit, name)]:
        raise ModelError(f"The download of {model} stopped before {missed[0]}. Run the same again.")


def is_downloaded(model: str, commit: str, file: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(model, file, revision=commit), str)


def downloads_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


@contextmanager
def _explained(model: str, ref: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's HTTP client, and so its exception types, differ between releases
        raise ModelError(_message(error, model, ref)) from error


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _message(error: BaseException, model: str, ref: str | None) -> str:
    """The message for a failed call to the hub.

    Where nothing was downloaded before, the client reports every refusal as a missing file. Its cause is true.
    """
    from huggingface_hub import errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
    if isinstance(cause, errors.GatedRepoError):
        return f"{model} is a gated model. Accept its terms at https://huggingface.co/{model}, then {_LOG_IN}."
    if isinstance(cause, errors.RepositoryNotFoundError):
        remedy = f"Check the spelling; for a private model {_LOG_IN}."
        return f"{model} is neither a folder nor a model on the Hugging Face hub. {remedy}"
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{model} has no revision {ref}. Give one of its branches, tags or commits."
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return f"Cannot download {model} in offline mode. Unset HF_HUB_OFFLINE, or give a local folder."
    status = _status(cause)
    if status == 429:
        remedy = f"Wait a few minutes; for a higher limit {_LOG_IN}."
        return f"Cannot download {model}: the hub's rate limit is reached (429). {remedy}"
    if status:
        remedy = "Try again later." if status >= 500 else f"Check the name and your access, and {_LOG_IN}."
        return f"Cannot download {model}: the Hugging Face hub answered with status {status}. {remedy}"
    line = str(cause).strip().partition("\n")[0].rstrip(".")
    if isinstance(error, errors.LocalEntryNotFoundError) or hasattr(type(cause), "request"):
        return f"Cannot download {model}: the hub cannot be reached ({line}). Check whether this machine is offline."
    return f"Cannot download {model}: {line}. Check the name and the free space, or give a local folder."
