"""The comparisons that we hold ourselves to. A ratio above 1 means that we are ahead."""

from dataclasses import dataclass

from benchmarks.names import (
    CALIBRATED_REFERENCE,
    DOCLING_VLM,
    DRAFTED,
    FASTER_WHISPER,
    GENAI,
    HOST,
    LLAMA_CPP,
    NO_CACHE,
    NO_LOOKUP,
    NO_SPECULATION,
    NOISY,
    ONE_CALLER,
    OPTIMUM,
    OURS,
    QWEN_TTS,
    REFERENCE,
    THEIR_GRAPHS,
    TRANSFORMERS,
)
from benchmarks.question_sets import DRAWN
from benchmarks.report import Record

ACCURACY_POINTS = 2
"""How much the defaults may lose."""
LESS_WORK = {
    ("first-token", OURS): DRAWN,
    ("cold-start", OURS): DRAWN,
    ("second-question", OURS): DRAWN,
    ("page", OURS): ["page"],
    ("page", NOISY): ["page"],
}
"""The cases and contenders that see fewer tiles than their peers, with the kind of question that shows the cost."""


def ratio(metric: str, ours: float, theirs: float) -> float:
    return ours / theirs if metric.endswith("_per_second") else theirs / ours


@dataclass(frozen=True)
class Target:
    work: str
    case: str
    ours: str
    peer: str
    goal: float | None
    metric: str = "seconds"

    @property
    def is_less_work(self) -> bool:
        return (self.case, self.ours) in LESS_WORK

    def figures(self, cases: dict[str, Record]) -> tuple[float, float] | None:
        """Ours and the peer's, if both were measured."""
        contenders = cases.get(self.case, {}).get("contenders", {})
        ours, theirs = (contenders.get(side, {}).get(self.metric) for side in (self.ours, self.peer))
        return (ours, theirs) if ours and theirs else None

    def ratio(self, cases: dict[str, Record]) -> float | None:
        figures = self.figures(cases)
        return ratio(self.metric, *figures) if figures else None

    def is_missed(self, measured: float) -> bool:
        """Without a goal, being slower is a miss."""
        return measured < (self.goal or 1)


_PHOTO, _REFERENCE = "SmolVLM, photo, first token", "SmolVLM, photo, reference detail, first token"
TARGETS = [
    Target(_REFERENCE, "first-token", REFERENCE, OPTIMUM, 1),
    Target("SmolVLM, photo, reference detail, calibrated", "first-token", CALIBRATED_REFERENCE, OPTIMUM, 1.5),
    Target(_REFERENCE, "first-token", REFERENCE, LLAMA_CPP, None),
    Target(_REFERENCE, "first-token", REFERENCE, TRANSFORMERS, None),
    Target("granite-docling, a page to Markdown", "document-time", OURS, DOCLING_VLM, 5),
    Target("granite-docling, a page to Markdown", "document-time", OURS, OPTIMUM, 3),
    Target("granite-docling, a page to Markdown", "document-time", OURS, NO_SPECULATION, None),
    Target("Qwen2-VL, 1 picture, first token", "qwen-1", OURS, GENAI, 1.05),
    Target("Qwen2-VL, 8 pictures, first token", "qwen-8", OURS, GENAI, 1.6),
    Target("SmolLM2, decoding, no prompt lookup", "text", NO_LOOKUP, GENAI, 1, "token_ms"),
    Target("SmolLM2, decoding, defaults", "text", OURS, GENAI, 1.3, "token_ms"),
    Target("SmolLM2, quoting its prompt, defaults", "text-quote", OURS, GENAI, 2, "token_ms"),
    Target("SmolLM2, prefill", "text", NO_LOOKUP, GENAI, None),
    Target("SmolLM2, prefill", "text", NO_LOOKUP, LLAMA_CPP, 1),
    Target("SmolLM2, decoding, no prompt lookup", "text", NO_LOOKUP, LLAMA_CPP, 1, "token_ms"),
    Target("SmolLM2, 8 callers", "text-callers", OURS, GENAI, 1, "tokens_per_second"),
    Target("SmolLM2, 8 callers", "text-callers", OURS, ONE_CALLER, 2.5, "tokens_per_second"),
    Target("Granite's experts, prefill", "experts", NO_LOOKUP, LLAMA_CPP, 1),
    Target("Granite's experts, prefill", "experts", NO_LOOKUP, GENAI, 1),
    Target("Granite's experts, decoding", "experts", NO_LOOKUP, LLAMA_CPP, 1, "token_ms"),
    Target("Granite's experts, decoding", "experts", NO_LOOKUP, GENAI, 1, "token_ms"),
    Target("SmolLM2-1.7B, decoding with a draft model", "draft-model", DRAFTED, OURS, None, "token_ms"),
    Target("whisper-base, a minute of speech", "whisper", OURS, GENAI, 1),
    Target("whisper-base, on the peer's own graphs", "whisper", THEIR_GRAPHS, GENAI, 1),
    Target("whisper-base, a minute of speech", "whisper", OURS, FASTER_WHISPER, None),
    Target("Qwen3-TTS 0.6B, random weights", "speak", OURS, QWEN_TTS, 3, "frames_per_second"),
    Target("Qwen3-TTS 0.6B, first sound", "speak", OURS, QWEN_TTS, None),
    Target("Reranking 100 passages", "rerank", OURS, GENAI, 1.3),
    Target("CLM, 100 cached options", "clm", OURS, NO_CACHE, 10),
    Target("Fused preprocessing, 1 MP", "preprocessing-1mp", OURS, HOST, 1),
    Target("Fused preprocessing, 12 MP", "preprocessing-12mp", OURS, HOST, None),
    Target("SmolVLM, export to int8", "export", OURS, OPTIMUM, None),
    Target(_PHOTO, "first-token", OURS, OPTIMUM, 12),
    Target(_PHOTO, "first-token", OURS, LLAMA_CPP, 12),
    Target("SmolVLM, A4 page, first token", "page", OURS, OPTIMUM, 2.5),
    Target("SmolVLM, noisy A4 page, first token", "page", NOISY, OPTIMUM, None),
    Target("SmolVLM, new process to first token", "cold-start", OURS, OPTIMUM, 8),
    Target("SmolVLM, new process, peak memory", "cold-start", OURS, OPTIMUM, 2, "peak_rss_mb"),
]
