"""A tiny model that says what a test wants. Its decoder really runs, and only the logits are replaced."""

import numpy as np
import pytest

import ovgenai
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


@pytest.fixture(scope="session")
def tokenizer(package):
    return TextTokenizer(package("docling") / "tokenizer.json")


@pytest.fixture(scope="session")
def parser(package):
    return ovgenai.DocumentPipeline(package("docling"), precision="f32")


@pytest.fixture
def says(tokenizer, monkeypatch):
    """`says(markup, ...)`: the answer to each request in turn. The last one serves all that follow."""
    scripts, taken, step = [], {}, Engine.step

    def scripted(engine, sequences):
        step(engine, sequences)
        for sequence in (each for each in sequences if each.logits is not None):
            script = taken.setdefault(sequence, scripts[min(len(taken), len(scripts) - 1)])
            sequence.logits = np.where(np.arange(len(sequence.logits)) == script[len(sequence.tokens)], 50.0, 0.0)

    def say(*markups):
        scripts[:] = [tokenizer.encode(markup, add_special_tokens=False).tolist() for markup in markups]
        taken.clear()
        return taken

    monkeypatch.setattr(Engine, "step", scripted)
    return say
