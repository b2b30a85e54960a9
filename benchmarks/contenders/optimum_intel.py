"""optimum-intel, with the checkpoint's own processor."""

from optimum.intel import OVModelForVisualCausalLM
from PIL import Image
from transformers import AutoProcessor

from benchmarks.contenders import serve


class OptimumIntel:
    def __init__(self, folder: str) -> None:
        self._processor = AutoProcessor.from_pretrained(folder)
        self._model = OVModelForVisualCausalLM.from_pretrained(folder, device="CPU")

    def generate(self, prompt: str, images: list[str], max_new_tokens: int) -> str:
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": prompt}]
        text = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        pictures = [Image.open(path).convert("RGB") for path in images]
        inputs = self._processor(text=text, images=pictures or None, return_tensors="pt")
        tokens = self._model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False)
        return str(self._processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    serve(OptimumIntel)
