"""`ovgenai list`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from datetime import datetime
from typing import Any

from ovgenai.machine import amount
from ovgenai.package.cache import Entry, cache_folder
from ovgenai.pipelines.keeping import Checkpoints, repositories
from ovgenai.pipelines.tasks import tasks_of

_HEADER = ("MODEL", "REVISION", "TASK", "WEIGHTS", "SIZE", "CHECKPOINT", "LAST USE")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list, with sizes in bytes")


def main(arguments: Namespace) -> None:
    entries = Entry.all()
    checkpoints = Checkpoints()
    rows = [_row(entry, checkpoints) for entry in entries]
    if arguments.json:
        print(json.dumps(rows, ensure_ascii=False))
    elif not rows:
        print(f"There is no model in {cache_folder()}. Get one with `ovgenai pull MODEL`.", file=sys.stderr)
    else:
        table = [_HEADER, *map(_cells, rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        print(*("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table), sep="\n")
        ours = sum(row["size"] for row in rows)
        theirs = checkpoints.size(name for each in entries for name in repositories(each))
        freeing = " `ovgenai rm --checkpoints` frees those; the packages run without them." * bool(theirs)
        print(f"\n{amount(ours)} of packages in {cache_folder()}, and {amount(theirs)} of checkpoints.{freeing}")


def _row(entry: Entry, checkpoints: Checkpoints) -> dict[str, Any]:
    return {
        "id": entry.id,
        "revision": entry.revision,
        "task": tasks_of(entry.package)[0] if entry.is_whole else "unfinished" if entry.is_unfinished else "damaged",
        "weights": entry.weights,
        "size": entry.size,
        "checkpoint_size": checkpoints.size(repositories(entry)),
        "last_use": datetime.fromtimestamp(entry.last_use).astimezone().isoformat(timespec="seconds"),
        "in_use": entry.is_in_use,
        "path": str(entry.package.folder),
    }


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    sizes = (amount(row[key]) if row[key] else "-" for key in ("size", "checkpoint_size"))
    used = "in use" if row["in_use"] else row["last_use"][:16].replace("T", " ")
    return row["id"], row["revision"][:7], row["task"], row["weights"], *sizes, used
