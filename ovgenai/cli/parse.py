"""Turn PDFs, scans and pictures of pages into Markdown. Run it again to resume."""

import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ovgenai.batch.documents import find_documents, result_names
from ovgenai.batch.parsing import Document, ParseJob
from ovgenai.cli import flags
from ovgenai.documents.results import ParsedPage
from ovgenai.documents.writing import FORMS, form_of
from ovgenai.errors import InputError
from ovgenai.pipelines.documents import PAGES_AT_ONCE

_FOLDER = "parsed"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a PDF, a picture, a TIFF or a folder")
    add = parser.add_argument_group("parsing").add_argument
    add("-o", "--output", metavar="OUT", help=f"a file or a folder (default: standard output; for several, {_FOLDER}/)")
    add("--to", choices=FORMS, help="the format (default: by OUT's ending, or md)")
    add("--pages", metavar="LIST", help="of each PDF and TIFF, such as 1-3,7 (default: all)")
    add("--json", action="store_true", help="print a JSON object for each page, in place of the result")
    add("--max-new-tokens", type=flags.positive, metavar="N", help="of a page (default: the model's context)")
    add("--pages-at-once", type=flags.positive, metavar="N", help=f"decoded in one batch (default: {PAGES_AT_ONCE})")
    flags.add_loading(parser)


def main(arguments: Namespace) -> None:
    files, given = arguments.files, arguments.output
    is_several = len(files) > 1 or files[0].is_dir()
    output = Path(given or _FOLDER).expanduser() if given or is_several else None
    to_folder = is_several or bool(
        output and (output.is_dir() or given.endswith(("/", os.sep)) or not (output.suffix or output.exists()))
    )
    form, found = arguments.to or (form_of(output) if output and not to_folder else "md"), find_documents(files, output)
    if output and to_folder:
        if output.is_file() or (output.suffix[1:] in FORMS and not output.exists()):
            raise InputError(f"Several documents go to a folder, but {output} names a file. Give --output a folder.")
        targets = [output / name for name in result_names(list(found.values()), form)]
        documents = [Document(file, target) for file, target in zip(found, targets, strict=True)]
    else:
        if output:
            flags.check_output(output, files[0])
        documents = [Document(files[0], output)]

    def write(text: str) -> None:
        print(end="" if arguments.json else text, flush=True)

    def report(page: ParsedPage) -> None:
        if arguments.json:
            print(json.dumps(page.as_json(), ensure_ascii=False), flush=True)

    options = flags.load_options(arguments) | flags.given(arguments, ("device", "max_new_tokens", "pages_at_once"))
    if failed := ParseJob(documents, form, write, report, to_folder).run(arguments.model, options, arguments.pages):
        if len(documents) > 1:
            raise InputError(f"{failed} of {len(documents)} files could not be parsed. The others are in {output}.")
        raise SystemExit(2)
