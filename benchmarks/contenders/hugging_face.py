"""transformers in f32, or optimum-intel. Both use the checkpoint's own processor."""

import time

import torch
from PIL import Image
from transformers import AutoProcessor

from benchmarks.contenders import Figures, serve


class HuggingFace:
    def __init__(self, folder: str, optimum: bool) -> None:
        self._processor = AutoProcessor.from_pretrained(folder)
        if optimum:
            from optimum.intel import OVModelForVisualCausalLM

            self._model = OVModelForVisualCausalLM.from_pretrained(folder, device="CPU")
        else:
            from transformers import AutoModelForImageTextToText

            self._model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)

    def ask(self, prompt: str, images: list[str], max_new_tokens: int, one_tile: bool = False) -> Figures:
        self._processor.image_processor.do_image_splitting = not one_tile  # The processor ignores it as a keyword.
        start, times = time.perf_counter(), []

        def clock(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(time.perf_counter() - start)
            return scores

        content = [*({"type": "image"} for _ in images), {"type": "text", "text": prompt}]
        text = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        pictures = [Image.open(path).convert("RGB") for path in images]
        inputs = self._processor(text=text, images=pictures or None, return_tensors="pt")
        [ids] = self._model.generate(**inputs, max_new_tokens=max_new_tokens, do_sample=False, logits_processor=[clock])
        length = inputs["input_ids"].shape[1]
        answer = self._processor.decode(ids[length:], skip_special_tokens=True)
        return {"answer": answer, "seconds": times[0], "prompt_tokens": length, "tokens": len(times)}


if __name__ == "__main__":
    serve(HuggingFace)
