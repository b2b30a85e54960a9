"""optimum-intel on a model such as CLIP, with the checkpoint's own processor."""

from optimum.intel import OVModelForZeroShotImageClassification
from PIL import Image
from transformers import AutoProcessor

from benchmarks.contenders import Figures, serve

_BATCH = 8


class OptimumClip:
    """Its one graph has both towers, so each batch also carries the shortest text that it takes."""

    def __init__(self, folder: str) -> None:
        self._processor = AutoProcessor.from_pretrained(folder)
        self._model = OVModelForZeroShotImageClassification.from_pretrained(folder, device="CPU")

    def embed_pictures(self, paths: list[str]) -> Figures:
        vectors = []
        for start in range(0, len(paths), _BATCH):
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + _BATCH]]
            vectors += self._model(**self._processor(text=[""], images=pictures, return_tensors="pt")).image_embeds
        return {"answer": f"{vectors[0] @ vectors[1]:.2f}"}


if __name__ == "__main__":
    serve(OptimumClip)
