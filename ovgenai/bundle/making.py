"""Puts a bundle together beside its target and renames it into place."""

import hashlib
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ovgenai.bundle import wheels
from ovgenai.bundle.notices import copy_notices
from ovgenai.bundle.wheels import libraries
from ovgenai.errors import Error, InputError
from ovgenai.export.checkpoints.source import is_package
from ovgenai.families.registry import read_modalities
from ovgenai.package.bundles import write_contents
from ovgenai.package.manifest import GENERATION, MANIFEST, Package
from ovgenai.pipelines.tasks import TASKS, may_fuse

CHECKSUMS = "SHA256SUMS"
_NOTICES = "licences"
_EXAMPLES = {
    "run": ["Hello"],
    "transcribe": ["talk.wav"],
    "translate": ["Hello"],
    "speak": ["Hello", "-o", "hello.wav"],
}
"""A command's arguments after its model. The others take a request's file."""
_SERVICE = """
To serve at boot, install in /opt/ovgenai, copy ovgenai.service to /etc/systemd/system, and run
`systemctl enable --now ovgenai`.
"""
_WATCH_SERVICE = "ovgenai-watch.service watches cameras in the same way. Its first lines say how.\n"


class _Bundled(NamedTuple):
    name: str
    folder: Path
    package: Package
    licences: list[str]

    @property
    def sees(self) -> bool:
        return self.package.task == GENERATION and read_modalities(self.package.folder) is not None

    @property
    def description(self) -> str:
        notices = f"{_NOTICES}/{self.folder.name}"
        terms = (
            f"Its card and terms are in {notices}/"
            if self.folder.parent.joinpath(notices).exists()
            else "It has no card"
        )
        licences = f" ({', '.join(self.licences)})" if self.licences else ""
        return f"    {self.name}: for {self.package.task}, in {self.folder.name}/. {terms}{licences}."

    @property
    def example(self) -> list[str]:
        modalities = read_modalities(self.package.folder) if self.sees else None
        if modalities and modalities.page_reader:
            return ["parse", self.name, "report.pdf"]
        if modalities:
            return ["run", self.name, "What is this?", "--image", "photo.jpg"]
        command = TASKS[self.package.task].command
        return [command, self.name, *_EXAMPLES.get(command, ["request.json"])]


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
            models = []
            (bundle / _NOTICES).mkdir()
            for name, folder in write_contents(bundle, packages).items():
                tell(f"Copying {name}")
                folder.mkdir()
                for file in (MANIFEST, *packages[name].files):
                    shutil.copyfile(packages[name].folder / file, folder / file)
                licences = copy_notices(packages[name], bundle / _NOTICES / folder.name)
                models.append(_Bundled(name, folder, packages[name], licences))
            _write_scripts(bundle, target, models)
            size = _write_checksums(bundle)
            if out.exists():
                out.rmdir()
            bundle.rename(out)
    except OSError as error:
        raise Error(f"Cannot write {out}: {error.strerror}. Free some space or choose another folder.") from error
    return size


def _write_scripts(folder: Path, target: wheels.Target, models: list[_Bundled]) -> None:
    is_windows = target.is_windows
    watcher = next((model.folder.name for model in models if model.sees), "")
    is_served = any(TASKS[model.package.task].served for model in models)
    units = [] if is_windows else ["ovgenai.service"] * is_served + ["ovgenai-watch.service"] * bool(watcher)
    own = ["install.cmd"] if is_windows else ["install.sh", *["Dockerfile"] * is_served]
    program = "venv\\Scripts\\ovgenai" if is_windows else "venv/bin/ovgenai"
    join = subprocess.list2cmdline if is_windows else shlex.join
    commands = [model.example for model in models] + [["serve", "."]] * is_served
    values = {
        "PYTHON": target.python,
        "MODELS": "\n".join(model.description for model in models),
        "NEEDS": ", and Microsoft's Visual C++ Redistributable (vc_redist.x64.exe)" * is_windows,
        "INSTALL": ".\\install.cmd" if is_windows else "./install.sh",
        "COMMANDS": "\n".join(f"    {program} {join(command)}" for command in commands),
        "SERVICES": _SERVICE * bool(units) + _WATCH_SERVICE * (len(units) > 1),
        "WATCHER": watcher,
    }
    for name in ("install.py", "README.txt", *own, *units):
        template = files(__package__).joinpath("templates", f"{name}.in").read_text(encoding="utf-8")
        text = re.sub("@([A-Z]+)@", lambda match: values[match[1]], template).rstrip() + "\n"
        (folder / name).write_text(text, encoding="utf-8", newline="\r\n" if is_windows else "\n")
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
