"""Runs a job, here or on Ray."""

import json
import os
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from tqdm import tqdm

from ovgenai.batch.answering import Job, rows_here
from ovgenai.batch.cluster import LOCAL
from ovgenai.batch.items import read_items
from ovgenai.batch.ledger import ledger
from ovgenai.batch.on_ray import rows_from_ray
from ovgenai.batch.spreadsheet import as_csv
from ovgenai.errors import InputError, check_count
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
    """Those that an earlier run had answered."""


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
    An `output` that ends in .csv is written as that, and any other as JSONL.
    """
    source, output = Path(source).expanduser().resolve(), Path(output).expanduser()
    load, options = {"progress": progress, **(load or {})}, {"max_new_tokens": DEFAULT_NEW_TOKENS} | options
    if options.get("schema") is not None:  # its content is part of the job, not its name
        options["schema"] = Schema.read(options["schema"]).value
    job = Job(source if source.is_dir() else source.parent, prompt, options)
    _check(job, source, output, ray, workers)
    package = package_for(model, load)
    ordered = sorted((name, sorted(value) if isinstance(value, set) else value) for name, value in options.items())
    settings = ascii((package.fingerprint, prompt, ordered))
    lines, failed = {item.key: item.line for item in read_items(source, settings)}, 0

    def show(count: int, tokens: int | None = None) -> None:
        """A row that is done counts while it waits for those before it."""
        bar.update(max(0, len(done) + count - bar.n))
        if tokens is not None:
            bar.set_postfix_str(f"{tokens} tokens")

    record = as_csv(output) if output.suffix.lower() == ".csv" else nullcontext(output)
    with record as path, ledger(path, lines) as (done, add):
        left = (item for item in read_items(source, settings) if item.key in lines and item.key not in done)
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
                failed += "error" in json.loads(row)
                show(count)
    return BatchSummary(len(lines) - len(done) - failed, failed, len(done))


def _check(job: Job, source: Path, output: Path, ray: str | None, workers: int | None) -> None:
    """Before the model is fetched."""
    GenerationConfig(**job.options).validate()
    if workers is not None:
        check_count("workers", workers)
        if not ray:
            raise InputError("workers is for Ray. Add ray (--ray), or leave it out.")
    if source.is_dir() and not job.prompt:
        raise InputError(f"{source} is a folder, so its pictures need a prompt (--prompt).")
    if next(read_items(source, ""), None) is None:
        raise InputError(f"{source} has no {'pictures' if source.is_dir() else 'requests'}.")
    if not output.parent.is_dir():
        raise InputError(f"The folder {output.parent} does not exist. Make it, or choose another output.")
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is also the input. Choose another output.")
