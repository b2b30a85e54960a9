"""transformers 5 in f32, or optimum-intel under transformers 4. Both use the checkpoint's own processor."""

import time
from typing import Any

import torch
from PIL import Image
from transformers import AutoProcessor

from benchmarks.contenders import Figures, serve


class HuggingFace:
    def __init__(self, folder: str, optimum: bool) -> None:
        self._processor = AutoProcessor.from_pretrained(
            folder, **{"use_fast": False} if optimum else {"backend": "pil"}
        )
        self._seen: dict[str, Any] = {}
        if optimum:
            from optimum.intel import OVModelForVisualCausalLM

            self._model = OVModelForVisualCausalLM.from_pretrained(folder, device="CPU")
        else:
            from transformers import AutoModelForImageTextToText

            self._model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)

    def ask(
        self, prompt: str, images: list[str], max_new_tokens: int, one_tile: bool = False, reuse: bool = False
    ) -> Figures:
        """With `reuse`, a question about the last picture does not encode it again. `markup` keeps special tokens."""
        self._processor.image_processor.do_image_splitting = not one_tile  # The processor ignores it as a keyword.
        start, times = time.perf_counter(), []

        def clock(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(time.perf_counter() - start)
            return scores

        content = [*({"type": "image"} for _ in images), {"type": "text", "text": prompt}]
        text = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        pictures = [Image.open(path).convert("RGB") for path in images]
        inputs = self._processor(text=text, images=pictures or None, return_tensors="pt")
        if reuse:
            self._swap_in_features(inputs, str(images))
        options = {"do_sample": False, "use_cache": True}  # granite-docling's own settings turn the KV cache off.
        [ids] = self._model.generate(**inputs, **options, max_new_tokens=max_new_tokens, logits_processor=[clock])
        length = inputs["input_ids"].shape[1]
        answer, markup = (self._processor.decode(ids[length:], skip_special_tokens=skip) for skip in (True, False))
        return {"answer": answer, "markup": markup, "seconds": times[0], "prompt_tokens": length, "tokens": len(times)}

    @torch.no_grad()
    def _swap_in_features(self, inputs: dict[str, Any], key: str) -> None:
        pixels = inputs.pop("pixel_values"), inputs.pop("pixel_attention_mask")
        if key not in self._seen:
            self._seen = {key: self._model.get_image_features(*pixels)}
        inputs["mm_encoder_outputs"] = {"image": self._seen[key]}


if __name__ == "__main__":
    serve(HuggingFace)
