"""Docling's VLM pipeline with granite-docling, on transformers in f32: its bf16 is slower on most CPUs."""

from docling.datamodel.base_models import InputFormat
from docling.datamodel.pipeline_options import VlmConvertOptions, VlmPipelineOptions
from docling.datamodel.vlm_engine_options import TransformersVlmEngineOptions
from docling.document_converter import DocumentConverter, PdfFormatOption
from docling.pipeline.vlm_pipeline import VlmPipeline

from benchmarks.contenders import Figures, serve


class DoclingVlm:
    def __init__(self) -> None:
        engine = TransformersVlmEngineOptions(torch_dtype="float32", compile_model=False)
        options = VlmPipelineOptions(
            vlm_options=VlmConvertOptions.from_preset("granite_docling", engine_options=engine)
        )
        form = PdfFormatOption(pipeline_cls=VlmPipeline, pipeline_options=options)
        self._converter = DocumentConverter(format_options={InputFormat.PDF: form})
        self._converter.initialize_pipeline(InputFormat.PDF)

    def parse(self, path: str) -> Figures:
        return {"answer": self._converter.convert(path).document.export_to_markdown()}


if __name__ == "__main__":
    serve(DoclingVlm)
