"""A result as the JSON that `run --json`, `batch` and the server give."""

from dataclasses import asdict
from typing import Any

from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import DecodedResults


def timing(metrics: PerfMetrics, **more: float) -> dict[str, float]:
    times = {"load_ms": metrics.load_time, "ttft_ms": metrics.get_ttft().mean, "tpot_ms": metrics.get_tpot().mean}
    return {name: round(value, 2) for name, value in (times | more).items()}


def as_json(result: DecodedResults) -> dict[str, Any]:
    metrics = result.perf_metrics
    report: dict[str, Any] = {
        "text": result.texts[0],
        "token_ids": result.token_ids[0],
        "finish_reason": result.finish_reasons[0].name.lower(),
        "usage": asdict(result.usage),
        "timing": timing(metrics),
    }
    if result.reasoning_contents[0] or result.tool_calls[0]:
        report |= {key: value for key, value in result.message().items() if key != "role"}
    if any(result.boxes[:1]):
        report["boxes"] = [box._asdict() for box in result.boxes[0]]
    if result.logprobs[0]:
        report["logprobs"] = [round(token.logprob, 5) for token in result.logprobs[0]]
    if result.parsed:
        report["parsed"] = result.parsed[0]
        report["confidence"] = {path: round(value, 4) for path, value in result.confidence[0].items()}
    if result.probabilities:
        report["probabilities"] = result.probabilities[0]
    if metrics.cached_tiles:
        report["tiles"] = {"total": metrics.tiles, "cached": metrics.cached_tiles}
    if result.kept_regions:
        report["kept_regions"] = [
            {
                "name": regions.name,
                "time": time,
                "size": regions.size[::-1],
                "boxes": regions.token_boxes[kept].round(1).tolist(),
            }
            for regions in result.kept_regions
            for time, kept in zip(regions.times, regions.kept, strict=True)
        ]
    return report
