"""Results as Markdown."""

from collections.abc import Sequence

from benchmarks.comparisons import COMPARISONS, HEADLINES, LESS_WORK, ratio
from benchmarks.names import NO_LOOKUP, OURS, PYMUPDF, REFERENCE, TRANSFORMERS
from benchmarks.question_sets import CHARTS, DRAWN, RECEIPTS, SPEECH
from benchmarks.report import METRICS, Record

Cases = dict[str, Record]
_UNMEASURED = "not measured"
_UNITS = {"seconds": "s", "token_ms": "ms/token", "tokens_per_second": "tokens/s", "peak_rss_mb": "MB"}
_UNITS |= {"frames_per_second": "frames/s", "word_error_percent": "%", "real_time_factor": "s/s"}
_COUNTS = ("prompt_tokens", "tiles")
_ANSWER_LENGTH = 70
_AUTO = "`--mode auto`"
_SETS = {"Charts, relaxed accuracy": [CHARTS], "Receipts, right fields": [RECEIPTS], "Drawn questions": DRAWN}


def markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 or value == 0 else f"{value:#.3g}"


def _marks(cases: Cases, kinds: Sequence[str], side: str) -> str:
    """A 1 or a 0 for each answer."""
    scores = cases.get("accuracy", {}).get("kinds", {})
    return "".join(scores.get(kind, {}).get(side, {}).get("marks", "") for kind in kinds)


def _right(marks: str) -> str:
    return f"{marks.count('1')} of {len(marks)}" if marks else _UNMEASURED


def _losses(cases: Cases) -> str:
    rows, points = [["Set", "Questions", "Seen otherwise", "Right only at reference detail"]], []
    for name, kinds in _SETS.items():
        if counts := [each for kind, each in cases.get("accuracy", {}).get("losses", {}).items() if kind in kinds]:
            asked, otherwise, lost = map(sum, zip(*counts, strict=True))
            rows.append([name.partition(",")[0], str(asked), str(otherwise), str(lost)])
            points.append(100 * lost / asked)
    if not points:
        return ""
    lost = f"Over the whole sets, the defaults lose at most {max(points):.1f} points to reference detail."
    return f"\n\n{lost}\n\n{markdown(rows)}"


def _accuracy_of(cases: Cases, kinds: Sequence[str]) -> str:
    ours, reference = (_marks(cases, kinds, side) for side in (OURS, REFERENCE))
    return f"{_right(ours)}, against {reference.count('1')}" if ours and len(ours) == len(reference) else _UNMEASURED


def _cpu(entry: Record) -> str:
    machine = entry["machine"]
    name = next((name for name in ("EPYC", "Xeon") if name in machine["cpu"]), machine["cpu"])
    features = " ".join(machine["features"])
    return f"{name}, {next((each for each in ('AMX', 'bf16', 'VNNI', 'AVX2') if each.lower() in features), 'plain')}"


def _ratio(value: float) -> str:
    return f"{value:.1f}x" if value >= 1 else f"**{value:.2f}x, behind**"


def comparisons(cases: Cases) -> str:
    rows = [["Work", "Peer", "Theirs", "Ours", "Ratio", "CPU"]]
    for each in COMPARISONS:
        if figures := each.figures(cases):
            cells = [f"{_number(value)} {_UNITS[each.metric]}" for value in figures[::-1]]
            measured = _ratio(ratio(each.metric, *figures))
            rows.append([each.work + " †" * each.is_less_work, each.peer, *cells, measured, _cpu(cases[each.case])])
    return markdown(rows)


def headlines(cases: Cases) -> str:
    rows = [["Work", "Beside", "Our speed"]]
    for each in HEADLINES:
        if figures := each.figures(cases):
            rows.append([each.work, each.peer, _ratio(ratio(each.metric, *figures))])
    header, *readers = cases.get("document-facts", {}).get("table") or [[]]
    times = {row[0]: [float(cell.removesuffix(" s")) for cell in row[-2:]] for row in readers}
    if {_AUTO, PYMUPDF} <= times.keys():
        for kind, ours, theirs in zip(header[-2:], times[_AUTO], times[PYMUPDF], strict=True):
            rows.append([f"{kind}, to Markdown", PYMUPDF, _ratio(theirs / ours)])
    return markdown(rows)


def accuracy(cases: Cases) -> str:
    """Where transformers has answered only the first questions of a set, a further row compares on those."""
    rows = [["Set", "Defaults", "`--detail reference`", "transformers f32"]]
    for name, kinds in _SETS.items():
        ours, reference, theirs = (_marks(cases, kinds, side) for side in (OURS, REFERENCE, TRANSFORMERS))
        is_partial = 0 < len(theirs) < len(ours)
        rows.append([name, _right(ours), _right(reference), "" if is_partial else _right(theirs)])
        if is_partial:
            first = (_right(marks[: len(theirs)]) for marks in (ours, reference, theirs))
            rows.append([f"The first {len(theirs)} of those", *first])
    if heard := cases.get("accuracy", {}).get(SPEECH):
        rates = {side: f"{each['errors'] / each['words']:.1%} of {each['words']} words" for side, each in heard.items()}
        ours, theirs = (rates.get(side, _UNMEASURED) for side in (OURS, TRANSFORMERS))
        rows.append(["Speech, word error rate", ours, "", theirs])
    return markdown(rows) + _losses(cases)


def limits(cases: Cases) -> str:
    """Only of the stages that were measured on the same machine."""
    if "machine" not in cases:
        return "The machine's limits were not measured."
    machine, shares = cases["machine"], []
    flops, bandwidth = machine["gflops"], machine["read_gb_per_second"]
    same = {name: entry["contenders"] for name, entry in cases.items() if entry["machine"] == machine["machine"]}
    if seen := same.get("first-token", {}).get(REFERENCE):
        rate = machine["tile_flops"] * seen["tiles"] / seen["encoder_seconds"] / 1e9
        shares.append(f"SmolVLM's encoder reaches {rate / flops:.0%} of the first.")
    if text := same.get("text", {}).get(NO_LOOKUP):
        rate = machine["token_bytes"] / text["token_ms"] / 1e6
        shares.append(f"SmolLM2-135M's decoding reaches {rate / bandwidth:.0%} of the second.")
    measured = f"multiplies f32 matrices at {_number(flops)} GFLOP/s and reads memory at {_number(bandwidth)} GB/s."
    return "\n".join([f"The machine ({_cpu(machine)}) {measured}", *shares])


def own_table(cases: Cases, case: str) -> str:
    return markdown(cases[case]["table"]) if case in cases else "Not measured."


def _cell(metric: str, row: Record, peer: Record) -> str:
    if metric not in row:
        return ""
    if metric in _COUNTS:
        return f"{row[metric]:g}"
    value = _number(row[metric])
    return f"{value} ({ratio(metric, row[metric], peer[metric]):.2f}x)" if metric in peer and row is not peer else value


def _answer(row: Record) -> str:
    answer = " ".join(row.get("answer", "").replace("`", "'").replace("|", "/").split())
    return answer and f"`{answer[:_ANSWER_LENGTH].strip()}`"


def _runs(seconds: list[float]) -> str:
    return f"{len(seconds)}, from {_number(min(seconds))} to {_number(max(seconds))} s" if seconds[1:] else "1"


def _contenders(cases: Cases, case: str) -> str:
    entry = cases[case]
    contenders, peer = entry["contenders"], entry["contenders"].get(entry["peer"], {})
    parts = [f"### {case}", f"{entry['description']}."]
    for less_work in (False, True):
        if not (group := {name: row for name, row in contenders.items() if ((case, name) in LESS_WORK) == less_work}):
            continue
        if less_work:
            parts.append(f"With less work (right answers: {_accuracy_of(cases, LESS_WORK[case, next(iter(group))])}):")
        metrics = [metric for metric in METRICS if any(metric in row for row in group.values())]
        if "token_ms" in metrics:
            metrics.remove("tokens_per_second")
        answers = any("answer" in row for row in group.values())
        rows = [["Contender", "Runs", *(METRICS[metric] for metric in metrics), *["Answer begins"] * answers]]
        for name, row in group.items():
            cells = [_cell(metric, row, peer) for metric in metrics]
            rows.append([name, _runs(row["all_seconds"]), *cells, *[_answer(row)] * answers])
        parts.append(markdown(rows))
    return "\n\n".join(parts)


def figures(cases: Cases, names: Sequence[str] | None = None) -> str:
    """Everything that the cases measured, with ratios to each case's peer."""
    return "\n\n".join(
        _contenders(cases, case) for case in (cases if names is None else names) if cases[case]["contenders"]
    )
