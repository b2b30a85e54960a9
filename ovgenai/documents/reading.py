"""Pages to results, in one of three modes. The text layer is read on the caller's thread, and the model's work of all
pages shares the scheduler.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Literal, TypeAlias, get_args

from ovgenai.documents import coverage, ink
from ovgenai.documents.blocks import Block
from ovgenai.documents.layer import LayerReader, PageLayer
from ovgenai.documents.model import PageModel, Timing
from ovgenai.documents.regions import Region, read_region, with_figures
from ovgenai.documents.results import ParsedPage
from ovgenai.documents.whole_page import Reading, read_page, read_scan
from ovgenai.errors import Error, InputError
from ovgenai.media.pages import Page
from ovgenai.runtime.engine.scheduler import Encode, Work

Mode: TypeAlias = Literal["auto", "model", "text"]
MODES = get_args(Mode)
Outcome: TypeAlias = ParsedPage | Error
_SCAN_SIDE = 1536
"""A scan on a small page is drawn at least this large."""


@dataclass
class _Plan:
    """What a page needs of the model, and how its result is made of the answers."""

    finish: Callable[[list[Any]], ParsedPage] | Error
    questions: list[Callable[[PageModel], Work[Any]]] = field(default_factory=list)

    def outcome(self, answers: list[Any]) -> Outcome:
        if isinstance(self.finish, Error):
            return self.finish
        try:
            return next((answer for answer in answers if isinstance(answer, Error)), None) or self.finish(answers)
        except Error as error:
            return error


def read_pages(
    pages: Iterable[Page],
    mode: Mode,
    load: Callable[[], PageModel],
    run: Callable[[Iterable[Work[Any]]], Generator[Any, None, None]],
) -> Generator[Outcome, None, None]:
    """Each page's result in order, or its error. `load` is called at the first page that needs the model.

    `run` gives the results of works in order, and draws the works only as it has room for them.
    """
    plans = _plans(pages, mode)
    for first in plans:
        if first.questions:
            break
        yield first.outcome([])
    else:
        return
    try:
        model = load()
    except Error as error:  # the pages that need no model are still read
        for plan in chain([first], plans):
            yield error if plan.questions else plan.outcome([])
        return
    started: deque[_Plan] = deque()

    def works() -> Iterator[Work[Any]]:
        for plan in chain([first], plans):
            started.append(plan)
            yield from (_or_error(question(model)) for question in plan.questions or [_nothing])

    answers = []
    results = run(works())
    try:
        for answer in results:
            answers.append(answer)
            if len(answers) >= len(started[0].questions):
                yield started.popleft().outcome(answers)
                answers = []
    finally:
        results.close()


def _nothing(_: PageModel) -> Work[None]:
    """Holds the place of a page without questions, so that pages stay in order and few wait."""
    yield from ()


def _or_error(work: Work[Any]) -> Work[Any]:
    try:
        return (yield from work)
    except Error as error:
        return error


def _plans(pages: Iterable[Page], mode: Mode) -> Iterator[_Plan]:
    reader: LayerReader | None = None
    for page in pages:
        timing = Timing()
        try:
            if mode == "model":
                yield _Plan(lambda answers: answers[0], [partial(_read_whole, page, timing)])
                continue
            with timing.of("layer"):
                if page.pdf:
                    reader = reader if reader and reader.pdf is page.pdf else LayerReader(page.pdf)
                    layer = reader.read(page.number)
                else:
                    layer = PageLayer([], "it is a picture" if ink.has_ink(page.load()) else None, 0, [])
            plan = _plan(page, layer, mode, timing)
        except Error as error:
            plan = _Plan(error)
        yield plan


def _plan(page: Page, layer: PageLayer, mode: Mode, timing: Timing) -> _Plan:
    if layer.whole and mode == "text":
        return _Plan(InputError(f"{page.name} needs the model, since {layer.whole}. Use the mode auto (--mode auto)."))
    if layer.whole:
        return _Plan(lambda answers: answers[0], [partial(_read_scan, page, layer, timing)])
    doubts = [block for block in layer.blocks if block.doubt and mode != "text"]

    def question(block: Block, model: PageModel) -> Work[Region]:
        return read_region(model, page, layer.quarters, block, layer.words, timing)

    return _Plan(partial(_of_layer, page, layer, doubts, timing), [partial(question, block) for block in doubts])


def _of_layer(page: Page, layer: PageLayer, doubts: list[Block], timing: Timing, regions: list[Region]) -> ParsedPage:
    read = {id(block): region for block, region in zip(doubts, regions, strict=False)}
    blocks = [each for block in layer.blocks for each in (read[id(block)].blocks if id(block) in read else [block])]
    is_unread = any(block.doubt in ("picture", "garbled") for block in blocks)
    with timing.of("render"):
        blocks = with_figures(blocks, page)
    return ParsedPage(
        file=page.file,
        page=page.number,
        blocks=blocks,
        token_ids=[token for region in read.values() for token in region.attempt.token_ids],
        decoder_passes=sum(region.attempt.decoder_passes for region in read.values()),
        finish_reason="unread" if is_unread else "stop",
        timing=timing.rounded(),
        _source=page,
    )


def _read_whole(page: Page, timing: Timing, model: PageModel) -> Work[ParsedPage]:
    yield Encode()
    with timing.of("render"):
        pixels = page.load()
        words = page.words()
    reading = yield from read_page(model, pixels, words, words, timing)
    return _of_model(page, reading, words, timing)


def _read_scan(page: Page, layer: PageLayer, timing: Timing, model: PageModel) -> Work[ParsedPage]:
    yield Encode()
    with timing.of("render"):
        is_small = max(page.size) < _SCAN_SIDE
        pixels = (
            page.pdf.draw(page.number, _SCAN_SIDE / max(page.points))
            if is_small and page.pdf and page.points
            else page.load()
        )
        drafts = page.words()
    reading = yield from read_scan(model, pixels, drafts, layer.words, timing)
    if (
        coverage.compare(reading.blocks, layer.words)[0] is None and layer.words
    ):  # a stamp, or a field on a scanned form
        missed = [block for block in layer.blocks if block.label != "picture" and not block.doubt]
        known = coverage.all_text(reading.blocks)
        added = [block for block in missed if block.cells or block.text not in known]
        reading = replace(reading, blocks=[*reading.blocks, *added], doctags=None) if added else reading
    return _of_model(page, reading, layer.words, timing)


def _of_model(page: Page, reading: Reading, words: list[Any], timing: Timing) -> ParsedPage:
    share, numbers = coverage.compare(reading.blocks, words)
    return ParsedPage(
        file=page.file,
        page=page.number,
        blocks=with_figures(reading.blocks, page),
        token_ids=reading.first.token_ids,
        decoder_passes=reading.first.decoder_passes,
        finish_reason=reading.finish_reason,
        recovery=reading.recovery,
        coverage=None if share is None else round(share, 4),
        unknown_numbers=numbers,
        timing=timing.rounded(),
        _markup=reading.doctags,
        _source=page,
    )
