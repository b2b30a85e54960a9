"""Prints an answer as it comes: its reasoning dimmed on standard error, the rest on standard output."""

import os
import sys
import warnings
from itertools import groupby

from ovgenai.runtime.request.results import REASONING, DecodedResults, GenerationFinishReason
from ovgenai.runtime.tasks.generation.chat.syntax import as_json
from ovgenai.runtime.tasks.generation.streaming import Stream


def print_answer(stream: Stream) -> DecodedResults:
    """Prints an answer without the space that many models begin with. Each tool call is a line of JSON."""
    is_dimmed = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    if is_dimmed and sys.platform == "win32":
        from colorama import just_fix_windows_console  # tqdm brings it

        just_fix_windows_console()
    with stream:
        for kind, deltas in groupby(stream.deltas(), lambda delta: delta.kind):
            file = sys.stderr if kind == REASONING else sys.stdout
            has_begun = False
            for delta in deltas:
                text = delta.text if has_begun else delta.text.lstrip(" ")
                has_begun |= bool(text)
                print(
                    f"\x1b[2m{text}\x1b[0m" if is_dimmed and kind == REASONING else text, end="", file=file, flush=True
                )
            print(file=file, flush=True)
    result = stream.result
    assert result is not None
    print_calls(result)
    if not (result.contents[0] or result.tool_calls[0]):
        print(flush=True)
    warn_if_cut(result)
    return result


def warn_if_cut(result: DecodedResults) -> None:
    if result.finish_reasons[0] is GenerationFinishReason.LENGTH:
        count = result.usage.completion_tokens
        warnings.warn(f"The answer was cut at {count} tokens by --max-new-tokens or the context.", stacklevel=1)


def print_calls(result: DecodedResults) -> None:
    for call in result.tool_calls[0]:
        print(as_json([(call.name, call.arguments)]), flush=True)
