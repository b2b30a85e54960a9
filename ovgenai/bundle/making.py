"""Puts a bundle together beside its target and renames it into place. `bundle.json` names its models."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from ovgenai.bundle import wheels
from ovgenai.bundle.wheels import libraries
from ovgenai.errors import Error, InputError
from ovgenai.export.checkpoints.source import is_package
from ovgenai.package.manifest import MANIFEST, Package
from ovgenai.pipelines.tasks import may_fuse
from ovgenai.settings import Settings

_CONTENTS = "bundle.json"


def write_contents(bundle: Path, names: Iterable[str]) -> dict[str, Path]:
    """Returns the folder that each model is to have."""
    folders = {name: "model" + f"-{number}" * (number > 1) for number, name in enumerate(names, 1)}
    (bundle / _CONTENTS).write_text(json.dumps({"models": folders}, indent=1) + "\n", encoding="utf-8")
    return {name: bundle / folder for name, folder in folders.items()}


def bundled_models(path: Path) -> dict[str, Path]:
    """A bundle's models by name: all of them, or the one that `path` is. Empty for any other path."""
    if not path.is_dir():
        return {}
    if (path / _CONTENTS).exists():
        return {name: path / folder for name, folder in _folders(path).items()}
    return {name: path for name, folder in _folders(path.absolute().parent).items() if folder == path.absolute().name}


def _folders(bundle: Path) -> dict[str, str]:
    models = Settings.read(bundle / _CONTENTS, optional=True).section("models")
    return {name: models.get(name, str) for name in models.values}


CHECKSUMS = "SHA256SUMS"


def check_target(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir()) and not out.samefile(".")):
        raise InputError(f"{out} exists and is not empty, or is the working folder. Give a new folder.")


def make_bundle(
    packages: Mapping[str, Package], out: Path, target: wheels.Target, tell: Callable[[str], object]
) -> int:
    """Makes a bundle of `packages`, which are by name, and returns its size in bytes."""
    for package in packages.values():
        if not is_package(package.folder):
            raise InputError(f"{package.folder} is an optimum-cli folder. Bundle its checkpoint, or a package.")
    out = out.resolve()
    check_target(out)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".ovgenai-bundle-", dir=out.parent) as work:
            bundle = Path(work, "new")
            bundle.mkdir()
            tell("Fetching wheels")
            wheels.download(bundle / "wheels", target, *libraries(packages.values(), is_windows=target.is_windows))
            kernels = []
            if any(map(may_fuse, packages.values())):
                tell("Compiling kernels")
                kernels = wheels.kernels(target)
            wheels.write_own(bundle / "wheels", kernels)
            for name, folder in write_contents(bundle, packages).items():
                tell(f"Copying {name}")
                folder.mkdir()
                for file in (MANIFEST, *packages[name].files):
                    shutil.copyfile(packages[name].folder / file, folder / file)
            _write_scripts(bundle, target)
            size = _write_checksums(bundle)
            if out.exists():
                out.rmdir()
            bundle.rename(out)
    except OSError as error:
        raise Error(f"Cannot write {out}: {error.strerror}. Free some space or choose another folder.") from error
    return size


def _write_scripts(folder: Path, target: wheels.Target) -> None:
    own = ["install.cmd"] if target.is_windows else ["install.sh", "ovgenai.service", "Dockerfile"]
    for name in ("install.py", "README.txt", *own):
        text = files(__package__).joinpath("templates", f"{name}.in").read_text(encoding="utf-8")
        newline = "\r\n" if target.is_windows else "\n"
        (folder / name).write_text(text.replace("@PYTHON@", target.python), encoding="utf-8", newline=newline)
    if not target.is_windows:
        (folder / "install.sh").chmod(0o755)


def _write_checksums(folder: Path) -> int:
    """Writes the files' checksums in the form that `sha256sum -c` reads, and returns their total size."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    lines = []
    for path in paths:
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(folder).as_posix()}\n")
    (folder / CHECKSUMS).write_text("".join(lines), encoding="utf-8", newline="\n")
    return sum(path.stat().st_size for path in paths)
