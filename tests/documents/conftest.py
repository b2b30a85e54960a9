"""A tiny document model that says what a test wants."""

import pytest

import ovgenai
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from tests.support.scripts import script


@pytest.fixture(scope="session")
def tokenizer(package):
    return TextTokenizer(package("docling") / "tokenizer.json")


@pytest.fixture(scope="session")
def parser(package):
    return ovgenai.DocumentPipeline(package("docling"), precision="f32")


@pytest.fixture
def says(tokenizer, monkeypatch):
    """`says(markup, ...)`: the answer to each request in turn. The last one serves all that follow."""
    return script(monkeypatch, tokenizer)
