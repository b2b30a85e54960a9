"""The markups that models write pages in. Each becomes DocTags, which the rest of this folder works on."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ovgenai.documents import doctags, layout
from ovgenai.documents.drafts import PageDraft
from ovgenai.media.text_layer import Word, joined
from ovgenai.runtime.engine.speculative import DraftSource, Prediction
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


class Markup(NamedTuple):
    drafts: Callable[[TextTokenizer, Sequence[Word]], DraftSource | None]
    """From a page's text layer."""
    as_doctags: Callable[[str, bool], str]
    """From the model's text, and whether the model ended it. If not, its last element stays open."""


def _paragraphs(tokenizer: TextTokenizer, words: Sequence[Word]) -> DraftSource | None:
    text = "\n\n".join(joined([word for line in block for word in line]) for block in layout.blocks(words))
    return Prediction.of(tokenizer.encode_plain([text])[0].tolist()) if text else None


def _from_markdown(text: str, is_whole: bool) -> str:
    from ovgenai.documents.markdown import as_doctags  # a bundle lacks its library

    markup = as_doctags(text)
    return markup if is_whole else re.sub(r"(</\w+>\n?)+$", "", markup)


MARKUPS = {
    "doctags": Markup(PageDraft.start, lambda text, _: doctags.from_model(text)),
    "markdown": Markup(_paragraphs, _from_markdown),
}
