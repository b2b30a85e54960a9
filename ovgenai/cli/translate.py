"""`ovgenai translate`."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from ovgenai.cli import flags, piping
from ovgenai.pipelines.translation import TranslationPipeline, checked_texts
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason, timing

_OPTIONS = ("language", "source_language", "split_sentences", "num_beams", "max_new_tokens")


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("text", metavar="TEXT", help="of any length; - reads standard input")
    add = parser.add_argument_group("translating").add_argument
    add("--language", metavar="CODE", help="the target, for a model that takes >>CODE<< tags")
    add("--source-language", metavar="CODE", help="whose abbreviations end no sentence (default: the model's, or en)")
    add("--no-split", action="store_false", default=None, dest="split_sentences", help="take each line as a sentence")
    add("--beams", type=flags.positive, dest="num_beams", metavar="N", help="(default: the model's)")
    add("--max-new-tokens", type=flags.positive, metavar="N", help="for each sentence (default: the model's)")
    flags.add_json(parser)
    flags.add_output(parser)
    flags.add_device(parser)


def main(arguments: Namespace) -> None:
    target = flags.named_result(arguments.output, ("txt", "json"))
    texts = checked_texts(piping.read_text(arguments.text))
    with flags.output(target) as write:
        pipeline = TranslationPipeline(arguments.model, arguments.device, **flags.load_options(arguments))
        result = pipeline.generate(texts, **flags.given(arguments, _OPTIONS))
        is_json = arguments.json or (target and target.path.suffix.lower() == ".json")
        text = json.dumps(_as_json(result), ensure_ascii=False) if is_json else result.texts[0]
        write(text if not text or text.endswith("\n") else f"{text}\n")
    if result.finish_reasons[0] is GenerationFinishReason.LENGTH:
        warnings.warn("The token limit cut the translation of a sentence, so some text may be missing.", stacklevel=1)
    flags.print_profile(arguments, pipeline)


def _as_json(result: DecodedResults) -> dict[str, object]:
    metrics = result.perf_metrics
    return {
        "text": result.texts[0],
        "token_ids": result.token_ids[0],
        "score": result.scores[0],
        "finish_reason": result.finish_reasons[0].name.lower(),
        "usage": asdict(result.usage),
        "timing": timing(metrics, total_ms=metrics.get_generate_duration().mean),
    }
