"""The comparisons that we hold ourselves to. A ratio above 1 means that we are ahead."""

from dataclasses import dataclass

from benchmarks.names import (
    DOCLING_VLM,
    DRAFTED,
    FASTER_WHISPER,
    GENAI,
    HOST,
    LLAMA_CPP,
    NO_CACHE,
    NO_LOOKUP,
    NOISY,
    NOT_FUSED,
    ON_DISK,
    OPTIMUM,
    OURS,
    QWEN_TTS,
    REFERENCE,
    SHORT_PROMPT,
    STATEFUL,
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


_PHOTO, _REFERENCE, _PAGE = "SmolVLM, a photo's first token", "The same, reference detail", "granite-docling, a page"
_DECODING = "SmolLM2-135M, decoding"
TARGETS = [
    Target(_PHOTO, "first-token", OURS, OPTIMUM, 12),
    Target(_REFERENCE, "reference-detail", REFERENCE, OPTIMUM, 1.5),
    Target(_REFERENCE, "first-token", REFERENCE, LLAMA_CPP, None),
    Target("SmolVLM, an A4 page's first token", "page", OURS, OPTIMUM, 2.5),
    Target("SmolVLM, new process to first token", "cold-start", OURS, OPTIMUM, 9),
    Target("SmolVLM, decoding after a photo", "after-picture", OURS, SHORT_PROMPT, 0.77, "token_ms"),
    Target("SmolVLM, export", "export", OURS, OPTIMUM, None),
    Target("A 12 MP photo, file to tiles", "preprocessing-12mp", OURS, HOST, 1.5),
    Target("Qwen2-VL, 8 pictures", "qwen-8", OURS, GENAI, 1.6),
    Target(_PAGE, "document-time", OURS, DOCLING_VLM, 5),
    Target(_PAGE, "document-time", OURS, OPTIMUM, 3),
    Target("The same, decoding with its drafts", "document-decoding", OURS, NOT_FUSED, 2),
    Target(_DECODING, "text", NO_LOOKUP, GENAI, 2.5, "token_ms"),
    Target(_DECODING, "text", NO_LOOKUP, LLAMA_CPP, 1.8, "token_ms"),
    Target("The same, quoting its prompt", "text-quote", OURS, GENAI, 2, "token_ms"),
    Target("The same, while another process holds a core", "busy-core", NO_LOOKUP, GENAI, 1, "token_ms"),
    Target("The same, at 2,000 tokens", "text-2000", NO_LOOKUP, GENAI, 2, "token_ms"),
    Target("The same, at 2,000 tokens", "text-2000", NO_LOOKUP, LLAMA_CPP, 1, "token_ms"),
    Target("The same, at 7,000 tokens", "text-7000", NO_LOOKUP, GENAI, 1.2, "token_ms"),
    Target("The same, at 7,000 tokens", "text-7000", NO_LOOKUP, LLAMA_CPP, 1, "token_ms"),
    Target("The same, the first token after them", "text-7000", NO_LOOKUP, GENAI, None),
    Target("SmolLM2-360M, decoding", "text-360m", NO_LOOKUP, GENAI, 2.5, "token_ms"),
    Target("SmolLM2-360M, decoding", "text-360m", NO_LOOKUP, LLAMA_CPP, 1.8, "token_ms"),
    Target("SmolLM2-1.7B, decoding", "text-1.7b-int8", NO_LOOKUP, GENAI, None, "token_ms"),
    Target("SmolLM2-1.7B, decoding", "text-1.7b-int8", NO_LOOKUP, LLAMA_CPP, None, "token_ms"),
    Target("The same in 4 bits", "text-1.7b-int4", NO_LOOKUP, GENAI, 1.5, "token_ms"),
    Target("The same in 4 bits", "text-1.7b-int4", NO_LOOKUP, LLAMA_CPP, 1, "token_ms"),
    Target("The same in 4 bits, prefill", "text-1.7b-int4", NO_LOOKUP, GENAI, None),
    Target("SmolLM2-1.7B with a draft model", "draft-model", DRAFTED, OURS, None, "token_ms"),
    Target("8 callers, mixed prompts", "callers-8", NO_LOOKUP, GENAI, 2, "tokens_per_second"),
    Target("32 callers, mixed prompts", "callers-32", NO_LOOKUP, GENAI, 1.3, "tokens_per_second"),
    Target("8 callers on a recurrent model", "recurrent-callers", OURS, STATEFUL, 2.5, "tokens_per_second"),
    Target("A turn after a restart, 4,000 tokens", "restart", ON_DISK, NO_CACHE, 10),
    Target("Granite's experts, prefill", "experts", NO_LOOKUP, LLAMA_CPP, 1),
    Target("Granite's experts, prefill", "experts", NO_LOOKUP, GENAI, 1),
    Target("Granite's experts, decoding", "experts", NO_LOOKUP, LLAMA_CPP, 1.3, "token_ms"),
    Target("Granite's experts, decoding", "experts", NO_LOOKUP, GENAI, 1, "token_ms"),
    Target("whisper-base, ten minutes with pauses", "long-speech", OURS, FASTER_WHISPER, 1.3),
    Target("The same, word errors", "long-speech", OURS, FASTER_WHISPER, 1, "word_error_percent"),
    Target("Qwen3-TTS 0.6B, random weights", "speak", OURS, QWEN_TTS, 3, "real_time_factor"),
    Target("Qwen3-TTS 0.6B, random weights", "speak", OURS, NOT_FUSED, 1.5, "real_time_factor"),
    Target("Reranking 100 passages", "rerank", OURS, GENAI, 1.3),
]
