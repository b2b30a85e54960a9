"""Random LoRA adapters that PEFT saves, and what PEFT computes with them, unmerged."""

import copy
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import peft
import torch

from tests.support import reference
from tests.support.awkward import picture

PROMPT, TOKENS = "What is in this picture?", 8
PICTURE = picture(60, 50)


@dataclass(frozen=True)
class Tuned:
    base: Path
    folder: Path
    model: Any

    def _with_peft(self, compute, *arguments):
        loaded = self.model, reference.load(self.base)[1]
        with patch.object(reference, "load", lambda _: loaded):
            return compute.anew(self.base, *arguments)

    def answer(self):
        return self._with_peft(reference.greedy, PROMPT, pictures(self.base), TOKENS)

    def check(self, pipe, **options):
        """The pipeline's tokens are PEFT's, which are not the base's. So are its picture's rows."""
        expected = self.answer()
        assert expected.tokens != reference.greedy(self.base, PROMPT, pictures(self.base), TOKENS).tokens
        reference.assert_same_tokens(tokens(pipe, **options), expected)
        if pictures(self.base) and not options:
            rows = self._with_peft(reference.image_features, PICTURE)
            assert np.abs(rows - reference.image_features(self.base, PICTURE)).max() > 0.1
            ours = pipe.encode_image(PICTURE, detail="reference").embeddings
            assert np.linalg.norm(ours - rows.reshape(ours.shape)) < 2e-3 * np.linalg.norm(rows)


def pictures(base):
    return [PICTURE] if any(base.glob("*processor_config.json")) else []


def generate(pipe, **options):
    if hasattr(pipe, "encode_image"):
        return pipe.generate(PROMPT, images=[PICTURE], detail="reference", max_new_tokens=TOKENS, **options)
    return pipe.generate([PROMPT], max_new_tokens=TOKENS, **options)


def tokens(pipe, **options):
    return list(generate(pipe, **options).token_ids[0])


def base_model(base):
    return copy.deepcopy(reference.load(base)[0])


@torch.no_grad()
def tune(base, folder, *, seed=0, dtype=torch.float32, more_tokens=0, **config):
    """Save an adapter whose trainable tensors are all random, and load it again as a user of PEFT would."""

    def fresh():
        model = base_model(base)
        if more_tokens:
            model.resize_token_embeddings(model.config.vocab_size + more_tokens, mean_resizing=False)
        return model

    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | config)
        model = peft.get_peft_model(fresh(), config)
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                if "lora_A" in name:
                    weight.normal_(0, weight[0].numel() ** -0.5)
                elif "lora_B" in name or "lora_embedding" in name:
                    weight.normal_(0, 0.2)
                else:
                    weight.mul_(1 + 0.3 * torch.randn(weight.shape))
                weight.data = weight.data.to(dtype)
        model.save_pretrained(folder)
        return Tuned(base, folder, peft.PeftModel.from_pretrained(fresh(), folder).eval())
