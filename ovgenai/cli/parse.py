"""`ovgenai parse`."""

import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.batch.files import DOCUMENTS, find_files, result_names
from ovgenai.batch.parsing import Document, ParseJob
from ovgenai.batch.results import ResultFile
from ovgenai.cli import flags
from ovgenai.documents.chunks import CHUNK_TOKENS, Chunking
from ovgenai.documents.reading import MODES
from ovgenai.documents.results import ParsedPage
from ovgenai.documents.writing import ENDINGS, Output, form_of
from ovgenai.errors import Error, InputError
from ovgenai.pipelines.documents import PAGES_AT_ONCE

_FOLDER = "parsed"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="a PDF, a picture, an office file or a folder"
    )
    add = parser.add_argument_group("parsing").add_argument
    add("-o", "--output", metavar="OUT", help=f"a file or a folder (default: standard output; for several, {_FOLDER}/)")
    add("--mode", choices=MODES, help="what reads a page: its text layer, the model, or each where it is best (auto)")
    add("--to", choices=list(ENDINGS), help="the format (default: by OUT's ending, or md)")
    add("--page-marks", action="store_true", help="put each page's number in Markdown, as a comment")
    add("--chunk-tokens", type=flags.positive, metavar="N", help=f"the limit of a chunk (default: {CHUNK_TOKENS})")
    add("--chunk-for", metavar="EMBEDDER", help="the model whose tokenizer measures chunks (default: MODEL)")
    add("--pages", metavar="LIST", help="of each PDF and TIFF, such as 1-3,7 (default: all)")
    add("--json", action="store_true", help="print a JSON object for each page, in place of the result")
    add("--max-new-tokens", type=flags.positive, metavar="N", help="of a page (default: the model's context)")
    add("--pages-at-once", type=flags.positive, metavar="N", help=f"decoded in one batch (default: {PAGES_AT_ONCE})")
    flags.add_loading(parser)


def main(arguments: Namespace) -> None:
    files = arguments.files
    output = arguments.output and Path(arguments.output).expanduser()
    if to_folder := len(files) > 1 or files[0].is_dir() or _names_folder(arguments.output):
        form = arguments.to or "md"
        output = output or Path(_FOLDER)
        documents = _in_folder(files, output, form)
    else:
        if output:
            flags.check_output(output, files[0])
        named_form = form_of(output or Path())
        form = arguments.to or named_form
        documents = [Document(files[0], ResultFile(output, is_named=True) if output else None)]

    if arguments.page_marks and form != "md":
        raise InputError("--page-marks is for Markdown. Leave it out: JSON and chunks have their pages.")
    if (arguments.chunk_tokens or arguments.chunk_for) and form != "chunks":
        raise InputError("--chunk-tokens and --chunk-for are for chunks. Add --to chunks.")

    def write(text: str) -> None:
        print(end="" if arguments.json else text, flush=True)

    def report(page: ParsedPage) -> None:
        if arguments.json:
            print(json.dumps(page.as_json(), ensure_ascii=False), flush=True)

    options = flags.load_options(arguments) | flags.given(
        arguments, ("device", "mode", "max_new_tokens", "pages_at_once")
    )
    chunking = Chunking(arguments.chunk_tokens or CHUNK_TOKENS)
    job = ParseJob(documents, Output(form, "", "", arguments.page_marks, chunking), write, report, to_folder)
    job.run(arguments.model, options, arguments.pages, arguments.chunk_for)
    if job.pipeline:
        flags.print_profile(arguments, job.pipeline)
    _fail_if_incomplete(documents, output)


def _fail_if_incomplete(documents: list[Document], output: Path | None) -> None:
    """Sums up what is missing. Each file and page has had its own line."""
    errors = [document.error for document in documents if document.error]
    written = [document for document in documents if not document.error]
    page_errors = [error for document in written for error in document.page_errors]
    cut = sum(document.cut_pages for document in written)
    pages = sum(len(document.pages) or 1 for document in written)
    is_bad_input = bool(errors or page_errors) and all(isinstance(each, InputError) for each in errors + page_errors)
    if errors and len(documents) == 1:
        raise SystemExit(2 if is_bad_input else 1)
    summary = []
    if errors:
        summary.append(f"{len(errors)} of {len(documents)} files could not be parsed.")
    if page_errors:
        summary.append(f"{len(page_errors)} of {pages} pages could not be read.")
    if cut:
        summary.append(f"{cut} of {pages} pages were cut short.")
    if summary and written and output:
        summary.append(f"The rest is in {output}.")
    if summary:
        raise (InputError if is_bad_input else Error)(" ".join(summary))


def _names_folder(output: str | None) -> bool:
    """A name that is new and has no ending is taken for one."""
    if not output:
        return False
    path = Path(output).expanduser()
    return path.is_dir() or output.endswith(("/", os.sep)) or not (path.suffix or path.exists())


def _in_folder(files: list[Path], folder: Path, form: str) -> list[Document]:
    flags.check_output_folder(folder, list(ENDINGS.values()), "documents")
    names = result_names(find_files(files, folder, DOCUMENTS), ENDINGS[form])
    return [Document(file, ResultFile(folder / name)) for file, name in names.items()]
