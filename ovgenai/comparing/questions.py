"""The questions of a comparison: the rows of a batch job, perhaps with their right answers."""

import re
import unicodedata
import warnings
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ovgenai.batch.items import KEYS, check_source, read_request, read_requests
from ovgenai.errors import InputError
from ovgenai.json_input import Json

MAX_QUESTIONS = 100_000
_ANSWERS = ("answer", "answers")
_WORD = re.compile(r"[\u3040-\u9fff]|(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[^\W\d\u3040-\u9fff]+")


@dataclass(frozen=True)
class Question:
    id: Any
    prompt: Any
    options: dict[str, Any]
    answers: list[str]
    """The accepted answers. Any of them is right."""

    @property
    def text(self) -> str:
        content = self.prompt if isinstance(self.prompt, str) else (self.prompt or [{}])[-1].get("content")
        parts = content if isinstance(content, list) else [content]
        return "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts)

    def is_right(self, reply: str) -> bool | None:
        """Whether it has an answer as whole words, whatever their case and punctuation. None without answers."""
        return any(_words(answer) in _words(reply) for answer in self.answers) if self.answers else None


def _words(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    return f" {' '.join(_WORD.findall(text) or text.split())} "


def read_questions(path: Path, prompt: str | None) -> list[Question]:
    questions: list[Question] = []
    unused: set[str] = set()
    check_source(path)
    for line, text in read_requests(path):
        try:
            row = Json.parse(text, "It")
            for key in row.fields().keys() - {*KEYS, *_ANSWERS, *unused}:
                if close := get_close_matches(key.strip().lower(), (*KEYS, *_ANSWERS), 1, 0.8):
                    raise row[key].error(f"is unknown; use {close[0]}")
                unused.add(key)
            asked = read_request(row, path if path.is_dir() else path.parent, prompt)
            questions.append(Question(line if row["id"].value is None else row["id"].value, *asked, _answers(row)))
        except InputError as error:
            raise InputError(f"Line {line} of {path}: {error}") from None
        if len(questions) > MAX_QUESTIONS:
            raise InputError(f"{path} has more than {MAX_QUESTIONS} questions, which is the limit. Take a sample.")
    if unused:
        warnings.warn(f"These keys of {path} are not used: {', '.join(sorted(unused)[:20])}.", stacklevel=2)
    return questions


def _answers(row: Json) -> list[str]:
    given = [row[key] for key in _ANSWERS if row[key].value is not None]
    found = [each for field in given for each in (field.items() if isinstance(field.value, list) else [field])]
    values = [each.expect(str | int | float, "a string or a number") for each in found]
    texts = (str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values)
    return [text for text in texts if text.strip()]
