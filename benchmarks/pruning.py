"""Accuracy and time of SmolVLM under pruning, against dropping as many tokens at random."""

import argparse
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

import ovgenai
from benchmarks import page, question_sets, report, tables
from benchmarks.models import SMOLVLM

SETTINGS = [(0, "none"), *((percent, method) for percent in (25, 50, 75) for method in ("CDPruner", "random"))]


def save(results: Path, rows: list[list[str]]) -> None:
    result = report.Result("SmolVLM-256M under pruning: right answers, and relative times", facts={"table": rows})
    report.merge(results, "pruning", report.record(result, {"ours": sys.executable}))
    page.write(results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pruning", description=__doc__)
    parser.add_argument("--count", type=int, default=16, help="drawn questions (default: %(default)s)")
    parser.add_argument("--results", type=Path, default=report.RESULTS, metavar="FILE", help="another results file")
    args = parser.parse_args()
    pipe, rng = ovgenai.VLMPipeline(SMOLVLM, prefix_cache=False), np.random.default_rng(0)

    def at_random(rows: np.ndarray, scores: np.ndarray, weight: float, kept: int) -> np.ndarray:
        return np.sort(rng.choice(len(rows), kept, replace=False))

    right: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    seconds: dict[tuple[int, str], float] = defaultdict(float)
    with tempfile.TemporaryDirectory() as folder:
        asked, encoding = question_sets.drawn(Path(folder), args.count) + question_sets.photographs(), 0.0
        for question in asked:
            start = time.perf_counter()
            seen = pipe.encode_image(question.image)
            encoding += time.perf_counter() - start
            for percent, method in SETTINGS:
                with (
                    patch("ovgenai.runtime.tasks.generation.prompt_encoding.select_diverse", at_random)
                    if method == "random"
                    else nullcontext()
                ):
                    result = pipe.generate(question.text, [seen], max_new_tokens=16, pruning_ratio=percent)
                right[percent, method][question.kind] += question.is_right(result.texts[0])
                seconds[percent, method] += result.perf_metrics.get_ttft().mean / 1000

    kinds = Counter(question.kind for question in asked)
    header = ["Pruned", "Method", *(f"{kind} ({n})" for kind, n in kinds.items()), f"All ({len(asked)})"]
    rows = [[*header, "Time after the encoder", "First token"]]
    for (percent, method), counts in right.items():
        spent, base = seconds[percent, method], seconds[SETTINGS[0]]
        times = [f"{spent / base:.2f}", f"{(encoding + spent) / (encoding + base):.2f}"]
        rows.append([f"{percent}%", method, *(str(counts[kind]) for kind in kinds), str(counts.total()), *times])
    print(tables.markdown(rows))
    save(args.results, rows)


if __name__ == "__main__":
    main()
