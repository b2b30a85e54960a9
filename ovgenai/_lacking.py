"""The pipelines of openvino.genai that ovgenai lacks, and what to use in place of each."""

_PICTURES = "It makes no pictures or videos; use openvino.genai for that"
LACKING = {
    "ASRPipeline": "Use WhisperPipeline",
    "ContinuousBatchingPipeline": "LLMPipeline and VLMPipeline batch a list of prompts, and calls from several threads",
    "EmbeddingPipeline": "Use TextEmbeddingPipeline, which has embed_images too",
    "OmniPipeline": "VLMPipeline takes pictures, video and audio, and Text2SpeechPipeline speaks",
    **dict.fromkeys(
        ("Text2ImagePipeline", "Image2ImagePipeline", "InpaintingPipeline", "Text2VideoPipeline"), _PICTURES
    ),
}
