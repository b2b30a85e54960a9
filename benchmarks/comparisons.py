"""The rows of the published tables. A ratio above 1 means that we are ahead."""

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
class Comparison:
    work: str
    case: str
    ours: str
    peer: str
    metric: str = "seconds"

    @property
    def is_less_work(self) -> bool:
        return (self.case, self.ours) in LESS_WORK

    def figures(self, cases: dict[str, Record]) -> tuple[float, float] | None:
        """Ours and the peer's, if both were measured."""
        contenders = cases.get(self.case, {}).get("contenders", {})
        ours, theirs = (contenders.get(side, {}).get(self.metric) for side in (self.ours, self.peer))
        return (ours, theirs) if ours and theirs else None


_PHOTO, _REFERENCE, _PAGE = (
    "SmolVLM, a photo's first token",
    "The same, reference detail",
    "granite-docling, a page in the mode `model`",
)
_DECODING = "SmolLM2-135M, decoding"
COMPARISONS = [
    Comparison(_PHOTO, "first-token", OURS, OPTIMUM),
    Comparison(_REFERENCE, "first-token", REFERENCE, OPTIMUM),
    Comparison(_REFERENCE, "reference-detail", REFERENCE, OPTIMUM),
    Comparison(_REFERENCE, "reference-detail", REFERENCE, LLAMA_CPP),
    Comparison("SmolVLM, an A4 page's first token", "page", OURS, OPTIMUM),
    Comparison("SmolVLM, new process to first token", "cold-start", OURS, OPTIMUM),
    Comparison("SmolVLM, decoding after a photo", "first-token", REFERENCE, OPTIMUM, "token_ms"),
    Comparison("SmolVLM, decoding after a photo", "after-picture", OURS, SHORT_PROMPT, "token_ms"),
    Comparison("SmolVLM, export", "export", OURS, OPTIMUM),
    Comparison("A 12 MP photo, file to tiles", "preprocessing-12mp", OURS, HOST),
    Comparison("Qwen2-VL, 8 pictures", "qwen-8", OURS, GENAI),
    Comparison(_PAGE, "document-time", OURS, DOCLING_VLM),
    Comparison(_PAGE, "document-time", OURS, OPTIMUM),
    Comparison("The same, decoding with its drafts", "document-decoding", OURS, NOT_FUSED),
    Comparison(_DECODING, "text", NO_LOOKUP, GENAI, "token_ms"),
    Comparison(_DECODING, "text", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("The same, quoting its prompt", "text-quote", OURS, GENAI, "token_ms"),
    Comparison("The same, while another process holds a core", "busy-core", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("The same, at 2,000 tokens", "text-2000", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("The same, at 2,000 tokens", "text-2000", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("The same, at 7,000 tokens", "text-7000", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("The same, at 7,000 tokens", "text-7000", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("The same, the first token after them", "text-7000", NO_LOOKUP, GENAI),
    Comparison("SmolLM2-360M, decoding", "text-360m", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("SmolLM2-360M, decoding", "text-360m", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("SmolLM2-1.7B, decoding", "text-1.7b-int8", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("SmolLM2-1.7B, decoding", "text-1.7b-int8", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("The same in 4 bits", "text-1.7b-int4", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("The same in 4 bits", "text-1.7b-int4", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("The same in 4 bits, prefill", "text-1.7b-int4", NO_LOOKUP, GENAI),
    Comparison("SmolLM2-1.7B with a draft model", "draft-model", DRAFTED, OURS, "token_ms"),
    Comparison("8 callers, mixed prompts", "callers-8", NO_LOOKUP, GENAI, "tokens_per_second"),
    Comparison("32 callers, mixed prompts", "callers-32", NO_LOOKUP, GENAI, "tokens_per_second"),
    Comparison("8 callers on a recurrent model", "recurrent-callers", OURS, STATEFUL, "tokens_per_second"),
    Comparison("A turn after a restart, 4,000 tokens", "restart", ON_DISK, NO_CACHE),
    Comparison("Granite's experts, prefill", "experts", NO_LOOKUP, LLAMA_CPP),
    Comparison("Granite's experts, prefill", "experts", NO_LOOKUP, GENAI),
    Comparison("Granite's experts, decoding", "experts", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("Granite's experts, decoding", "experts", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("whisper-base, ten minutes with pauses", "long-speech", OURS, FASTER_WHISPER),
    Comparison("The same, word errors", "long-speech", OURS, FASTER_WHISPER, "word_error_percent"),
    Comparison("Qwen3-TTS 0.6B, random weights", "speak", OURS, QWEN_TTS, "real_time_factor"),
    Comparison("Qwen3-TTS 0.6B, random weights", "speak", OURS, NOT_FUSED, "real_time_factor"),
    Comparison("Reranking 100 passages", "rerank", OURS, GENAI),
    Comparison("SigLIP 2, 32 photos to vectors", "picture-vectors", OURS, OPTIMUM),
    Comparison("The same, 12 MP each", "picture-vectors-12mp", OURS, OPTIMUM),
]
HEADLINES = [
    Comparison("Decoding, SmolLM2-1.7B", "text-1.7b-int8", NO_LOOKUP, GENAI, "token_ms"),
    Comparison("Decoding, SmolLM2-1.7B", "text-1.7b-int8", NO_LOOKUP, LLAMA_CPP, "token_ms"),
    Comparison("8 callers at once", "callers-8", NO_LOOKUP, GENAI, "tokens_per_second"),
    Comparison("A photo's first token, not enlarging it as the peer does", "first-token", OURS, OPTIMUM),
    Comparison("The same, enlarging it too", "first-token", REFERENCE, OPTIMUM),
    Comparison("The same, on a CPU with AMX", "reference-detail", REFERENCE, OPTIMUM),
    Comparison("Export, SmolVLM", "export", OURS, OPTIMUM),
    Comparison("Ten minutes of speech", "long-speech", OURS, FASTER_WHISPER),
    Comparison("The first token after 7,000", "text-7000", NO_LOOKUP, GENAI),
]
"""The README's rows. They include every kind of work at which we are behind."""
