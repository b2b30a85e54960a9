"""The markups that models write pages in. Each becomes blocks, which the rest of this folder works on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ovgenai.documents import doctags, layout
from ovgenai.documents.blocks import Block
from ovgenai.documents.drafts import PageDraft
from ovgenai.media.text_layer import Word, joined
from ovgenai.runtime.engine.speculative import DraftSource, Prediction
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


class Transcript(NamedTuple):
    """What a model wrote."""

    blocks: list[Block]
    unfinished: Block | None
    """The element in which the model was stopped, as far as it got. It is not among `blocks`."""
    doctags: str | None = None
    """The model's own DocTags, with an end for every element."""

    @property
    def all_blocks(self) -> list[Block]:
        is_empty = not self.unfinished or not (self.unfinished.runs or self.unfinished.cells)
        return [*self.blocks, *([] if is_empty or not self.unfinished else [self.unfinished])]


class Markup(NamedTuple):
    drafts: Callable[[TextTokenizer, Sequence[Word]], DraftSource | None]
    """From a page's text layer."""
    read: Callable[[str, bool], Transcript]
    """From the model's text, and whether the model ended it."""


def _paragraphs(tokenizer: TextTokenizer, words: Sequence[Word]) -> DraftSource | None:
    text = "\n\n".join(joined([word for line in block for word in line]) for block in layout.blocks(words))
    return Prediction.of(tokenizer.encode_plain([text])[0].tolist()) if text else None


def _from_doctags(text: str, is_whole: bool) -> Transcript:
    markup = doctags.from_model(text)
    whole = doctags.closed(markup)
    last = next(
        (each for each in doctags.elements(markup) if not each.is_closed and each.label in doctags.ELEMENTS), None
    )
    if is_whole or last is None:
        return Transcript(doctags.read(whole), None, whole)
    empty = Block("table" if last.label == doctags.TABLE else "text", last.box, "model")
    unfinished = [block for block in doctags.read(whole[last.start :]) if block.label != "caption"]
    return Transcript(doctags.read(markup[: last.start]), unfinished[0] if unfinished else empty, whole)


def _from_markdown(text: str, is_whole: bool) -> Transcript:
    from ovgenai.documents import markdown  # a bundle without a page reader lacks its library

    blocks = markdown.read(text)
    return Transcript(blocks, None) if is_whole or not blocks else Transcript(blocks[:-1], blocks[-1])


MARKUPS = {"doctags": Markup(PageDraft.start, _from_doctags), "markdown": Markup(_paragraphs, _from_markdown)}
