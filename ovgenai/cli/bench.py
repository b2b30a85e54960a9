"""`ovgenai bench`."""

import json
import statistics
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from ovgenai.cli import flags
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.results import DecodedResults

_STAGES = (
    "chat_template",
    "tokenization",
    "preprocessing",
    "vision_encoding",
    "features",
    "audio_encoding",
    "pruning",
    "prefill",
    "decode",
    "sampling",
    "detokenization",
)


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--prompt", default="Describe a day at the harbour.", metavar="TEXT")
    parser.add_argument("--max-new-tokens", type=flags.positive, default=32, metavar="N", help="(default: %(default)s)")
    parser.add_argument(
        "--repeats", type=flags.positive, default=3, metavar="N", help="after one to warm up (default: 3)"
    )
    flags.add_media(parser)
    add = flags.add_device(parser)
    flags.add_graph_options(add)
    flags.add_fused_decode(add)
    flags.add_json(parser)


def main(arguments: Namespace) -> None:
    """Runs the benchmark.

    Caches and speculative decoding are off, since they would answer a repeat without doing its work.
    """
    options: dict[str, Any] = flags.media_options(arguments) | {"max_new_tokens": arguments.max_new_tokens}
    options["ignore_eos"] = True
    flags.attachments(arguments, GenerationConfig(**options))
    plain = {"encoder_cache": False, "prefix_cache": False, "speculation": False}
    pipeline = VLMPipeline(arguments.model, arguments.device, **flags.load_options(arguments) | plain)
    media = {"images": arguments.image, "videos": arguments.video, "audios": arguments.audio}
    _, *results = (pipeline.generate(arguments.prompt, **media, **options) for _ in range(arguments.repeats + 1))
    report = _report(results)
    if arguments.json:
        print(json.dumps(report))
    else:
        stages = report.pop("stages_ms")
        print(*(f"{name:<20} {value}" for name, value in report.items()), "", "Time by stage, ms", sep="\n")
        print(*(f"  {name:<18} {value}" for name, value in stages.items()), sep="\n")
    flags.print_profile(arguments, pipeline)


def _report(results: list[DecodedResults]) -> dict[str, Any]:
    metrics = [result.perf_metrics for result in results]
    usage = results[0].usage
    return {
        "prompt_tokens": usage.prompt_tokens,
        "visual_tokens": usage.visual_tokens,
        "completion_tokens": usage.completion_tokens,
        "runner": metrics[-1].runner,
        "load_ms": round(metrics[0].get_load_time(), 1),
        "ttft_ms": round(statistics.median(run.get_ttft().mean for run in metrics), 2),
        "tpot_ms": round(statistics.median(run.get_tpot().mean for run in metrics), 2),
        "tokens_per_second": round(statistics.median(run.get_throughput().mean for run in metrics), 1),
        "peak_memory_mb": round(_peak_memory() / 1e6),
        "stages_ms": {
            stage: round(statistics.median(sum(run.durations[stage]) for run in metrics), 2)
            for stage in _STAGES
            if stage in metrics[0].durations
        },
    }


def _peak_memory() -> int:
    """Resident bytes of this process, which include an export if this run had to make one."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
