"""Tables, from where a page's words and rules are drawn."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from statistics import median

from ovgenai.documents.blocks import Block, Cell
from ovgenai.documents.layer.graphics import clusters
from ovgenai.documents.layer.lines import Line, box_of, lines_of, spans_of, text_of, words_of
from ovgenai.media.text_layer import PageBox, Word

_TOUCH = 2.5
"""Rules this near to each other, in points, are one, or meet."""
_MOST_LINES_IN_A_CELL = 25
_ROW_GAP = 2.5
"""In ems. A wider gap ends a table that has no rules."""
_DOUBTFUL_ROWS = 0.25
"""A table is doubtful if this share of its rows does not fit its columns."""


def ruled_tables(words: Sequence[Word], rules: Sequence[PageBox]) -> Iterator[tuple[Block, list[Word]]]:
    """Each grid of rules that holds a table, with its words. The blocks' boxes are in points."""
    for box, grid in clusters(rules, _TOUCH):
        walls = _positions([rule.centre[0] for rule in grid if rule.height > max(rule.width, 2 * _TOUCH)])
        floors = _positions([rule.centre[1] for rule in grid if rule.width > rule.height])
        inside = [word for word in words if box.holds(word.box)] if walls and floors else []
        if len(inside) < 2:
            continue
        extent = box_of(inside)
        if not any(extent.left < wall < extent.right for wall in walls):
            continue
        places = defaultdict(set)
        for word in inside:
            x, y = word.box.centre
            places[bisect(floors, y), bisect(walls, x)].add(round(word.style.baseline / word.style.size))
        rows = [len(list(row)) for _, row in groupby(sorted(places), lambda place: place[0])]
        is_frame = len(floors) <= 3 and max(map(len, places.values())) > _MOST_LINES_IN_A_CELL
        if max(rows) >= max(2, (len(walls) - 1) / 2) and not is_frame:
            table = _Table(lines_of(inside), [rule for rule in rules if box.grown(_TOUCH).holds(rule)])
            yield table.block(box), inside


def open_tables(
    lines: Sequence[Line], rules: Sequence[PageBox], breaks: Sequence[bool]
) -> Iterator[tuple[range, Block]]:
    """The tables among one column's lines that have no grid, each with its lines' places. No table has a `break`."""
    spans = spans_of(lines)
    start = 0
    while start < len(lines):
        stop = _end_of_rows(lines, spans, breaks, start)
        if stop > start + 1:
            box = box_of(lines[start:stop])
            above = lines[start - 1] if start and not breaks[start - 1] else None
            has_top = (
                above and len(spans[start - 1]) == 1 and _is_over_columns(above, lines[start:stop], spans[start:stop])
            )
            rows = range(start - bool(has_top), stop)
            box = box_of(lines[rows.start : stop])
            near = [rule for rule in rules if box.gap_down(rule) < 0 and box.gap_across(rule) < 0]
            table = _Table(lines[rows.start : stop], near)
            if table.is_plausible:
                yield rows, table.block(box)
                start = stop
                continue
        start += 1


def _end_of_rows(lines: Sequence[Line], spans: list[list[Line]], breaks: Sequence[bool], start: int) -> int:
    """Where a run of lines with several spans ends. Short lines between them are part of it."""
    stop = start
    box = lines[start].box
    for index in range(start, len(lines)):
        line = lines[index]
        gap = (line.box.top - lines[index - 1].box.bottom) / line.size if index > start else 0
        if breaks[index] or gap > _ROW_GAP or (index == start and len(spans[index]) == 1):
            break
        if len(spans[index]) > 1:
            if (
                len(spans[index]) > 2
                and index > start
                and all(len(row) <= 2 for row in spans[start:index])
                and gap > 1.5
            ):
                break
            stop = index + 1
            box = PageBox.around((box, line.box))
            continue
        edges = {span.box.left for row in spans[start:stop] for span in row[1:]}
        is_wrapped = gap < 0.5 and any(abs(line.box.left - edge) < 2 for edge in edges)
        is_wrapped |= gap < 0.4 and line.box.right < min(edges) and line.text[:1].islower()
        if is_wrapped and stop == index:
            stop = index + 1
        elif not is_wrapped and (line.box.width > 0.6 * box.width or index - stop >= 2):
            break
    return stop


def _is_over_columns(line: Line, rows: Sequence[Line], spans: list[list[Line]]) -> bool:
    """Whether a lone span is the header of a table's later columns."""
    first_column = min(row[0].box.right for row in spans)
    is_near = rows[0].box.top - line.box.bottom < 0.8 * line.size
    is_off_centre = line.box.centre[0] - box_of(rows).centre[0] > 2 * line.size
    return is_near and is_off_centre and line.box.left > first_column and line.size <= 1.1 * rows[0].size


def _positions(values: list[float]) -> list[float]:
    found: list[float] = []
    for value in sorted(values):
        if not found or value - found[-1] > 1.5 * _TOUCH:
            found.append(value)
    return found


@dataclass
class _Piece:
    """A span, with its line's place and its first and last column."""

    span: Line
    line: int
    first: int = 0
    last: int = 0


@dataclass
class _Column:
    left: float
    right: float
    lines: set[int] = field(default_factory=set)


@dataclass(eq=False)
class _Area:
    """A cell's first and last row and column, and its text."""

    top: int
    bottom: int
    first: int
    last: int
    spans: list[Line]

    @property
    def columns(self) -> range:
        return range(self.first, self.last + 1)


class _Table:
    def __init__(self, lines: Sequence[Line], rules: Sequence[PageBox]) -> None:
        self._lines = lines
        self._box = box_of(lines)
        inner = [rule for rule in rules if self._box.left < rule.centre[0] < self._box.right]
        self._walls = [rule for rule in inner if rule.height > max(rule.width, 2 * _TOUCH)]
        self._floors = [rule for rule in rules if rule.width > rule.height]
        self._pieces = [
            _Piece(part, index)
            for index, spans in enumerate(spans_of(lines))
            for span in spans
            for part in self._cut(span)
        ]
        walls = _positions([wall.centre[0] for wall in self._walls])
        by_space = self._borders_by_space()
        self._is_grid = bool(walls) and (len(walls) >= len(by_space) or not self._are_real(by_space, walls))
        self._borders = walls if self._is_grid else by_space
        self._by_line: list[list[_Piece]] = [[] for _ in lines]
        for piece in self._pieces:
            self._place(piece)
            self._by_line[piece.line].append(piece)
        self._rows = self._find_rows()

    def _cut(self, span: Line) -> list[Line]:
        """A span's parts between the vertical rules that cross it."""
        y = span.box.centre[1]
        xs = sorted(wall.centre[0] for wall in self._walls if wall.top < y < wall.bottom)
        parts = [list(part) for _, part in groupby(span.words, lambda word: bisect(xs, word.box.centre[0]))]
        return [span] if len(parts) == 1 else [Line(part) for part in parts]

    def _borders_by_space(self) -> list[float]:
        """Narrow spans found the columns. A wide one joins those that never share a line, and else spans them."""
        self._columns: list[_Column] = []
        counts = [0] * len(self._lines)
        for piece in self._pieces:
            counts[piece.line] += 1
        for piece in sorted(self._pieces, key=lambda piece: (counts[piece.line] == 1, piece.span.box.width)):
            box = piece.span.box
            met = [column for column in self._columns if column.left < box.right and box.left < column.right]
            lines = {piece.line}.union(*(column.lines for column in met))
            if len(met) > 1 and len(lines) <= sum(len(column.lines) for column in met):
                continue
            if met or counts[piece.line] > 1:
                joint = _Column(
                    min([box.left, *(c.left for c in met)]), max([box.right, *(c.right for c in met)]), lines
                )
                self._columns = [*(column for column in self._columns if column not in met), joint]
        self._columns.sort(key=lambda column: column.left)
        for before, column in reversed(list(pairwise(self._columns))):  # a header that is not aligned as its cells are
            if {0} in (before.lines, column.lines) and not before.lines & column.lines:
                before.right = column.right
                before.lines |= column.lines
                self._columns.remove(column)
        return [(before.right + column.left) / 2 for before, column in pairwise(self._columns)]

    def _are_real(self, borders: list[float], walls: list[float]) -> bool:
        """Whether columns without a rule between them are each filled in half of the lines."""
        return len(borders) > len(walls) and all(
            2 * len(each.lines) >= max(len(self._lines), 5) for each in self._columns
        )

    def _place(self, piece: _Piece) -> None:
        box = piece.span.box
        x, y = box.centre
        piece.first = piece.last = bisect(self._borders, x)
        if self._is_grid:
            while piece.first and not self._has_wall(self._borders[piece.first - 1], y):
                piece.first -= 1
            while piece.last < len(self._borders) and not self._has_wall(self._borders[piece.last], y):
                piece.last += 1
            return
        under = self._short_rule_under(piece) or box
        met = [at for at, column in enumerate(self._columns) if column.left < under.right and under.left < column.right]
        if met:
            piece.first = met[0]
            piece.last = met[-1]

    def _has_wall(self, x: float, y: float) -> bool:
        return any(abs(wall.centre[0] - x) <= 2 * _TOUCH and wall.top < y < wall.bottom for wall in self._walls)

    def _short_rule_under(self, piece: _Piece) -> PageBox | None:
        """The rule that shows which columns a header spans."""
        box = piece.span.box
        others = [other.span.box for other in self._pieces if other.line == piece.line and other is not piece]
        for rule in self._floors if piece.line < 2 and not piece.span.is_number else ():
            is_under = 0 < rule.centre[1] - piece.span.baseline < piece.span.size and rule.gap_across(box) < 0
            if is_under and rule.width < 0.9 * self._box.width and all(rule.gap_across(other) > 0 for other in others):
                return rule
        return None

    def _floors_between(self, upper: int, lower: int) -> list[PageBox]:
        top, bottom = (self._lines[at].baseline + 0.12 * self._lines[at].size for at in (upper, lower))
        texts = [piece.span.box.grown(0.6) for at in (upper, lower) for piece in self._by_line[at]]
        between = (rule for rule in self._floors if top < rule.centre[1] <= bottom)
        return [
            rule for rule in between if not any(text.left <= rule.left and rule.right <= text.right for text in texts)
        ]

    def _find_rows(self) -> list[list[int]]:
        """The lines of each row."""
        bands = [[0]]
        for index in range(1, len(self._lines)):
            if self._floors_between(index - 1, index):
                bands.append([])
            bands[-1].append(index)
        self._header_lines = len(bands[0]) if bands[1:] and len(bands[0]) <= 4 else 1
        pitches = [after.baseline - before.baseline for before, after in pairwise(self._lines)]
        self._usual_pitch = median(sorted(pitches)[len(pitches) // 2 :]) if pitches else 0
        rows: list[list[int]] = []
        for band in bands:
            numbers = [{piece.first for piece in self._by_line[index] if piece.span.is_number} for index in band]
            has_number_rows = any(
                len(one & other) >= 2 for at, one in enumerate(numbers) for other in numbers[at + 1 : at + 3]
            )
            is_header = band is bands[0] and len(band) == self._header_lines
            is_ruled = self._is_grid and (len(bands) > 2 or len(band) < 4)
            if (is_ruled or (is_header and not self._has_span(band))) and not has_number_rows:
                rows.append(band)
            else:
                rows += self._rows_by_text(band)
        return rows

    def _has_span(self, lines: list[int]) -> bool:
        return any(piece.first < piece.last for index in lines for piece in self._by_line[index])

    def _rows_by_text(self, band: list[int]) -> list[list[int]]:
        rows = [band[:1]]
        for index in band[1:]:
            if self._goes_on(rows[-1], index):
                rows[-1].append(index)
            else:
                rows.append([index])
        return rows

    def _goes_on(self, row: list[int], index: int) -> bool:
        """Whether a line holds the rest of a row's cells."""
        line = self._lines[index]
        above = {piece.first: piece.span for each in row for piece in self._by_line[each]}
        pieces = self._by_line[index]
        shared = [piece for piece in pieces if piece.first in above]
        pitch = line.baseline - self._lines[row[-1]].baseline
        if any(piece.span.is_number and above[piece.first].is_number for piece in shared):
            return False
        if pitch < 0.8 * line.size:
            return all(piece.span.box.gap_down(above[piece.first].box) < 0.5 * line.size for piece in shared)
        if pitch > 1.6 * line.size or self._has_span(row) or self._has_span([index]):
            return False
        if any(piece.span.is_number for piece in pieces):
            return list(above) == [0] and pieces[0].span.text[:1].islower()
        starts_small = all(piece.span.text[:1].islower() or piece.span.text[:1] == "(" for piece in pieces)
        is_partial = len(pieces) < len(above)
        is_tight = pitch < 0.85 * self._usual_pitch
        return len(shared) == len(pieces) and (is_tight or (is_partial and (starts_small or pieces[0].first > 0)))

    @property
    def _misfits(self) -> int:
        """The lines of the body with two spans in one column, or with one of several spans across columns."""
        body = [pieces for pieces in self._by_line[self._header_lines + 1 :] if len(pieces) > 1]
        return sum(
            any(
                one.last >= other.first or (one.first < one.last and other.span.is_number)
                for one, other in pairwise(pieces)
            )
            for pieces in body
        )

    @property
    def is_plausible(self) -> bool:
        full = sum(len({piece.first for piece in pieces}) > 1 for pieces in self._by_line)
        labels = [pieces[0].span.text for pieces in self._by_line if len(pieces) > 1]
        if all(label.endswith(":") for label in labels):
            return False
        has_numbers = any(piece.span.is_number for piece in self._pieces if piece.first)
        least = 2 if len(self._borders) >= 2 or self._floors or has_numbers else 3
        return bool(self._borders) and full >= least and self._misfits <= 0.6 * full

    def block(self, box: PageBox) -> Block:
        cells = self._cells()
        is_doubtful = self._misfits > max(1, _DOUBTFUL_ROWS * len(self._lines)) and not self._is_grid
        return Block("table", box, "text_layer", cells=cells, doubt="table" if is_doubtful else None)

    def _cells(self) -> tuple[Cell, ...]:
        owners: dict[tuple[int, int], _Area] = {}
        for row, lines in enumerate(self._rows):
            areas: list[_Area] = []
            for piece in sorted((piece for index in lines for piece in self._by_line[index]), key=lambda it: it.first):
                if not areas or piece.first > areas[-1].last:
                    areas.append(_Area(row, row, piece.first, piece.last, []))
                areas[-1].last = max(areas[-1].last, piece.last)
                areas[-1].spans.append(piece.span)
            owners |= {(row, column): area for area in areas for column in area.columns}
        for area in list(dict.fromkeys(owners.values())):
            if area.spans:
                self._span_rows(area, owners)
        words = [piece.span for piece in self._pieces if not piece.span.is_number]
        is_mirrored = 2 * sum(span.is_right_to_left for span in words) > len(words)
        cells = (
            Cell(
                text_of(lines_of(words_of(area.spans)), has_emphasis=False),
                area.top,
                len(self._borders) - area.last if is_mirrored else area.first,
                area.bottom - area.top + 1,
                len(area.columns),
                is_header=not area.top
                or (self._rows[area.top][0] < self._header_lines and not area.spans[0].is_number),
            )
            for area in dict.fromkeys(owners.values())
        )
        return tuple(sorted(cells, key=lambda cell: (cell.row, cell.column)))

    def _span_rows(self, area: _Area, owners: dict[tuple[int, int], _Area]) -> None:
        """A cell spans rows where a rule stops short of it, or where its text stands between two."""
        box = box_of(area.spans)
        for step in (-1, 1):
            while 0 <= (row := (area.top if step < 0 else area.bottom) + step) < len(self._rows):
                upper = min(row, row - step)
                floors = self._floors_between(self._rows[upper][-1], self._rows[upper + 1][0])
                others = {owners.get((row, column)) for column in area.columns}
                below = others.pop() if len(others) == 1 and step > 0 else None
                is_free = all((row, column) not in owners for column in area.columns)
                if floors:
                    is_open = self._is_grid and not any(rule.left <= box.centre[0] <= rule.right for rule in floors)
                    is_open = is_open and (is_free or (below is not None and below.columns == area.columns))
                else:
                    line = self._lines[self._rows[row][0 if step > 0 else -1]]
                    is_open = is_free and box.gap_down(line.box) < -0.1 * area.spans[0].size
                if not is_open:
                    break
                if below:
                    area.spans += below.spans
                    below.spans = []
                area.top = min(area.top, row)
                area.bottom = max(area.bottom, row)
                owners |= {(row, column): area for column in area.columns}
