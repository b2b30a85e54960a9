"""Finds the files of a job, and gives each the name of its result."""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ovgenai.batch.results import receipt_path
from ovgenai.documents import office
from ovgenai.errors import InputError
from ovgenai.media.images import picture_endings

PICTURES = "PDFs or pictures"
DOCUMENTS = "documents or pictures"
RECORDINGS = "audio or video files"
_RECORDING_ENDINGS = (
    *(".wav", ".wave", ".bwf", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".voc", ".sph"),
    *(".mp3", ".mp2", ".mpa", ".mpga", ".m4a", ".m4b", ".m4r", ".aac", ".adts", ".ac3", ".eac3", ".dts", ".wma"),
    *(".flac", ".ape", ".wv", ".tta", ".mpc", ".ogg", ".oga", ".opus", ".spx", ".amr", ".awb", ".gsm", ".3ga"),
    *(".mka", ".weba", ".ra", ".dss", ".mp4", ".m4v", ".mov", ".qt", ".mkv", ".webm", ".ogv", ".avi", ".wmv", ".asf"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".3gp", ".3gpp", ".3g2", ".flv", ".f4v", ".mxf", ".dv", ".rm"),
)
_MOVED_ASIDE = re.compile(r"\.(edited|kept)-\d+$")


def find_files(sources: Sequence[Path], output: Path | None, kind: str) -> dict[Path, Path]:
    """Each file, with its path below the folder that was given. A warning lists the files of other kinds."""
    found: dict[Path, tuple[Path, Path]] = {}
    for source in sorted(sources, key=Path.resolve):  # a file that is given twice has one name, in whatever order
        if not source.is_dir():
            found.setdefault(source.resolve(), (source, Path(source.name)))
            continue
        taken, skipped = list_folder(source, kind, output)
        if not taken:
            raise InputError(f"{source} has no {kind}.")
        if skipped:
            names = ", ".join(path.as_posix() for path in skipped)
            warnings.warn(f"Skipping what is not {kind} in {source}: {names}.", stacklevel=1)
        for path in taken:
            found.setdefault((source / path).resolve(), (source / path, path))
    return dict(found.values())


def list_folder(folder: Path, kind: str, output: Path | None = None) -> tuple[list[Path], list[Path]]:
    """The paths below `folder` that a job takes, and those that it skips. Hidden files and its own are in neither."""
    endings = (
        _RECORDING_ENDINGS
        if kind == RECORDINGS
        else (".pdf", *picture_endings(), *(office.KINDS if kind == DOCUMENTS else ()))
    )
    taken: list[Path] = []
    skipped: list[Path] = []
    # A folder that cannot be listed is taken, so that it fails as a file that cannot be read does.
    for parent, folders, files in os.walk(folder, onerror=lambda error: taken.append(Path(error.filename))):
        folders[:] = [name for name in folders if not _is_left_out(Path(parent, name), output)]
        skipped += [Path(parent, name) for name in folders if Path(parent, name).is_symlink()]
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            if _is_result(path, output, endings):
                continue
            is_readable = path.suffix.lower() in endings and (path.is_file() or not path.exists())
            (taken if is_readable and not path.name.startswith("~$") else skipped).append(path)
    return sorted(path.relative_to(folder) for path in taken), sorted(path.relative_to(folder) for path in skipped)


def _is_left_out(folder: Path, output: Path | None) -> bool:
    has_figures = (
        folder.name.endswith(("_figures", "_tables")) and output and folder.resolve().is_relative_to(output.resolve())
    )
    return bool(has_figures) or folder.name.startswith(".") or folder.name == "__MACOSX"


def _is_result(path: Path, output: Path | None, endings: Collection[str]) -> bool:
    """Whether a file is a job's own. A result that a job can read is a document too, unless it is in the output."""
    if output is not None and path.name == output.name and path.resolve() == output.resolve():
        return True
    is_in_output = output is not None and path.resolve().is_relative_to(output.resolve())
    if is_in_output and _MOVED_ASIDE.search(path.stem):
        return True
    return (is_in_output or path.suffix.lower() not in endings) and receipt_path(path).exists()


def result_names(found: Mapping[Path, Path], ending: str) -> dict[Path, Path]:
    """The result's name for each file of `find_files`, whatever their order.

    `a.pdf` gives `a.md`, and beside an `a.png` it gives `a.pdf.md`. `x/a.pdf` and `y/a.pdf` give `x/a.md` and `y/a.md`.
    """
    namesakes = defaultdict(list)
    for file, below in found.items():
        namesakes[_folded(below)].append(file)
    paths = dict(found)
    for files in namesakes.values():
        if len(files) > 1:
            paths |= _below_common_folder(files)
    stems = Counter(_folded(path.with_suffix("")) for path in paths.values())
    taken = set()
    names = {}
    for file in sorted(paths, key=os.path.abspath):
        stem = paths[file].with_suffix("")
        stem = stem if stems[_folded(stem)] == 1 else paths[file]
        name = Path(f"{stem}.{ending}")
        number = 1
        while _folded(name) in taken:  # such as names that differ only in case
            number += 1
            name = Path(f"{stem}-{number}.{ending}")
        taken.add(_folded(name))
        names[file] = name
    return names


def _folded(path: Path) -> str:
    return str(path).casefold()


def _below_common_folder(files: Collection[Path]) -> dict[Path, Path]:
    rootless = {file: Path(*Path(os.path.abspath(file)).parts[1:]) for file in files}
    common = os.path.commonpath([path.parent for path in rootless.values()])
    return {file: path.relative_to(common) for file, path in rootless.items()}
