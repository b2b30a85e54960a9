"""Finds the files of a job, and gives each the name of its result."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ovgenai.errors import InputError
from ovgenai.media.images import PICTURE_ENDINGS

DOCUMENTS, RECORDINGS = "PDFs or pictures", "audio or video files"
_ENDINGS = {
    DOCUMENTS: (".pdf", *PICTURE_ENDINGS),
    RECORDINGS: (
        *(".wav", ".mp3", ".m4a", ".m4b", ".aac", ".flac", ".ogg", ".oga", ".opus", ".wma", ".aif", ".aiff", ".amr"),
        *(".caf", ".mka", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mpg", ".mpeg", ".mts", ".3gp"),
    ),
}


def find_files(sources: Sequence[Path], output: Path | None, kind: str) -> dict[Path, Path]:
    """Each file, with its path below the folder that was given. Hidden files and the job's figures are skipped."""
    found: dict[Path, tuple[Path, Path]] = {}
    for source in sources:
        if not source.is_dir():
            found.setdefault(source.resolve(), (source, Path(source.name)))
            continue
        below = sorted(path.relative_to(source) for path in source.rglob("*") if path.suffix.lower() in _ENDINGS[kind])
        if not (below := [path for path in below if _is_document(source, path, output)]):
            raise InputError(f"{source} has no {kind}.")
        for path in below:
            found.setdefault((source / path).resolve(), (source / path, path))
    return dict(found.values())


def _is_document(folder: Path, below: Path, output: Path | None) -> bool:
    path, is_litter = folder / below, any(part.startswith(".") or part == "__MACOSX" for part in below.parts)
    is_figure = path.parent.name.endswith("_figures") and output and path.resolve().is_relative_to(output.resolve())
    return path.is_file() and not is_litter and not is_figure


def result_names(paths: Sequence[Path], ending: str) -> list[Path]:
    """`a.pdf` gives `a.md`. Beside an `a.png` it gives `a.pdf.md`, and a second `a.pdf` gives `a.pdf-2.md`."""
    stems, taken, names = Counter(str(path.with_suffix("")).casefold() for path in paths), set(), []
    for path in paths:
        stem = str(path.with_suffix(""))
        name = stem = stem if stems[stem.casefold()] == 1 else str(path)
        for number in range(2, len(paths) + 2):
            if name.casefold() not in taken:
                break
            name = f"{stem}-{number}"
        taken.add(name.casefold())
        names.append(Path(f"{name}.{ending}"))
    return names
