"""Compile Hugging Face checkpoints to OpenVINO graphs with image preprocessing fused in, and run them."""

from ovgenai import _telemetry  # noqa: F401  (first, since it imports OpenVINO)
from ovgenai._version import __version__
from ovgenai.batch.job import run_batch
from ovgenai.comparing.measuring import compare
from ovgenai.errors import Error, InferenceError, InputError, ModelError
from ovgenai.media.video import VideoMetadata
from ovgenai.pipelines.documents import DocumentPipeline
from ovgenai.pipelines.draft_models import draft_model
from ovgenai.pipelines.exporting import export_model
from ovgenai.pipelines.llm import LLMPipeline
from ovgenai.pipelines.retrieval import TextEmbeddingPipeline, TextRerankPipeline
from ovgenai.pipelines.sessions import DecisionSession, RankingSession
from ovgenai.pipelines.translation import TranslationPipeline
from ovgenai.pipelines.tts import Text2SpeechPipeline
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.pipelines.whisper import WhisperPipeline
from ovgenai.runtime.engine.scheduler_config import SchedulerConfig
from ovgenai.runtime.request.adapters import Adapter, AdapterConfig
from ovgenai.runtime.request.config import GenerationConfig, StopCriteria
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import DecodedResults, GenerationFinishReason
from ovgenai.runtime.request.structured import StructuredOutputConfig
from ovgenai.runtime.tasks.generation.streaming import StreamerBase, StreamingStatus, TextStreamer
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.tasks.transcription.results import WhisperDecodedResults
from ovgenai.runtime.tasks.translation.config import TranslationGenerationConfig
from ovgenai.runtime.tasks.tts.config import SpeechGenerationConfig
from ovgenai.runtime.tasks.tts.results import Text2SpeechDecodedResults
from ovgenai.runtime.text.history import ChatHistory
from ovgenai.runtime.text.tokenizer import TokenizedInputs, Tokenizer

EncodedResults = VLMDecodedResults = DecodedResults  # openvino.genai has three classes where one serves

__all__ = [
    "Adapter",
    "AdapterConfig",
    "ChatHistory",
    "DecisionSession",
    "DecodedResults",
    "DocumentPipeline",
    "EncodedResults",
    "Error",
    "GenerationConfig",
    "GenerationFinishReason",
    "InferenceError",
    "InputError",
    "LLMPipeline",
    "ModelError",
    "PerfMetrics",
    "RankingSession",
    "SchedulerConfig",
    "SpeechGenerationConfig",
    "StopCriteria",
    "StreamerBase",
    "StreamingStatus",
    "StructuredOutputConfig",
    "Text2SpeechDecodedResults",
    "Text2SpeechPipeline",
    "TextEmbeddingPipeline",
    "TextRerankPipeline",
    "TextStreamer",
    "TokenizedInputs",
    "Tokenizer",
    "TranslationGenerationConfig",
    "TranslationPipeline",
    "VLMDecodedResults",
    "VLMPipeline",
    "VideoMetadata",
    "WhisperDecodedResults",
    "WhisperGenerationConfig",
    "WhisperPipeline",
    "__version__",
    "compare",
    "draft_model",
    "export_model",
    "run_batch",
]
