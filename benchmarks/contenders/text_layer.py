"""PyMuPDF4LLM with its layout model, or liteparse. Both read only the text layer, with their OCR off."""

from importlib import import_module

from benchmarks.contenders import Figures, serve


class TextLayerReader:
    def __init__(self, name: str) -> None:
        self._library = import_module(name)

    def prepare_to_parse(self, path: str) -> Figures:
        return self.markdown_by_page(path)

    def markdown_by_page(self, path: str) -> Figures:
        if self._library.__name__ == "liteparse":
            parser = self._library.LiteParse(ocr_enabled=False, output_format="markdown", quiet=True)
            return {"pages": [page.markdown for page in parser.parse(path).pages]}
        pages = self._library.to_markdown(path, page_chunks=True, use_ocr=False, header=False, footer=False)
        return {"pages": [page["text"] for page in pages]}


if __name__ == "__main__":
    serve(TextLayerReader)
