"""Runs a job, here or on Ray."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from tqdm import tqdm

from ovgenai.batch.answering import BatchSettings, rows_here
from ovgenai.batch.items import check_source, read_items
from ovgenai.batch.ledger import as_csv, has_first_keys, ledger, ledger_of, prepare_csv, whole_rows
from ovgenai.batch.on_ray import LOCAL, rows_from_ray
from ovgenai.batch.results import input_digest, job_settings, move_aside
from ovgenai.errors import InputError, check_count
from ovgenai.package.files import check_ending, keep_as_private, locked, write_error
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import package_for
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.decoding.schema.reading import Schema
from ovgenai.runtime.request.config import DEFAULT_NEW_TOKENS, GenerationConfig

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class BatchSummary:
    answered: int
    failed: int
    skipped: int
    """The number of requests that an earlier run had answered."""
    cut: int = 0
    """The answers in the output that ended at the token limit."""
    first_error: str | None = None


def run_batch(
    model: Model,
    source: PathLike,
    output: PathLike,
    prompt: str | None = None,
    *,
    load: dict[str, Any] | None = None,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> BatchSummary:
    """Answer each line of a JSONL file, or ask `prompt` about each picture in a folder. A second run does what is left.

    `load` has the pipeline's keywords and `options` those of `generate`. `ray` is a cluster's address, or "local".
    An `output` that ends in .csv is written as that, and a .jsonl or a text file as JSONL.
    """
    source = Path(source).expanduser().resolve()
    output = Path(output).expanduser()
    load = {"progress": progress, **(load or {})}
    options = {"max_new_tokens": DEFAULT_NEW_TOKENS} | options
    if options.get("schema") is not None:  # its content is part of the job, not its name
        options["schema"] = Schema.read(options["schema"]).value
    job = BatchSettings(source if source.is_dir() else source.parent, prompt, options)
    _check(job, source, output, ray, workers)
    package = package_for(model, load)
    settings = job_settings(package, load | options | {"prompt": prompt})
    digest = cache(input_digest)
    lines = {}
    numbered = set()
    for item in read_items(source, settings, digest):
        lines[item.key] = item.line
        if not item.has_id:
            numbered.add(item.key)
    count = 0

    def show(count: int, tokens: int | None = None) -> None:
        """A row that is done counts while it waits for those before it."""
        bar.update(max(0, len(done) + count - bar.n))
        if tokens is not None:
            bar.set_postfix_str(f"{tokens} tokens")

    with _opened(output) as path, ledger(path, lines, numbered) as (done, add):
        left = (item for item in read_items(source, settings, digest) if item.key in lines and item.key not in done)
        if ray and len(done) < len(lines):
            rows = rows_from_ray(job, left, os.fspath(package.folder if ray == LOCAL else model), load, ray, workers)
        else:
            rows = rows_here(job, left, VLMPipeline(package, **load), show)
        with (
            closing(rows),
            tqdm(total=len(lines), initial=len(done), unit="row", smoothing=0, disable=not progress) as bar,
        ):
            for count, row in enumerate(rows, 1):
                add(row)
                show(count)
        if len(done) + count < len(lines):
            raise InputError(f"{source} was changed while the job ran. Run it again to answer the rest.")
    errors = [f"Line {row['line']}: {row['error']}" for row in whole_rows(path) if "error" in row]
    cut = sum(row.get("finish_reason") == "length" for row in whole_rows(path))
    return BatchSummary(count - len(errors), len(errors), len(done), cut, errors[0] if errors else None)


@contextmanager
def _opened(output: Path) -> Iterator[Path]:
    """Locks the output, and yields the path of its ledger."""
    path = ledger_of(output)
    is_csv = path != output
    with locked(output):
        try:
            if is_csv:
                prepare_csv(output)
            if has_first_keys(path):
                reason = "does not record which pictures, template and load options gave its answers, so all are redone"
                kept = move_aside(output, "kept", reason)
                output.touch()
                keep_as_private(output, kept)
                if is_csv:
                    path.rename(ledger_of(kept))
        except OSError as error:
            raise write_error(output, error) from error
        with as_csv(output) if is_csv else nullcontext():
            yield path


def _check(job: BatchSettings, source: Path, output: Path, ray: str | None, workers: int | None) -> None:
    """Refuses a job's wrong options and paths, before the model is fetched."""
    GenerationConfig(**job.options).validate()
    if workers is not None:
        check_count("workers", workers)
        if not ray:
            raise InputError("workers is for Ray. Add ray (--ray), or leave it out.")
    if source.is_dir() and not job.prompt:
        raise InputError(f"{source} is a folder, so its pictures need a prompt (--prompt).")
    if not output.parent.is_dir():
        raise InputError(f"The folder {output.parent} does not exist. Make it, or choose another output.")
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is also the input. Choose another output.")
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is not a file, so a job could not go on with it. Give a file as the output.")
    check_ending(output, ("jsonl", "ndjson", "json", "csv"))
    check_source(source, output)
