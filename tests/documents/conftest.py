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
    return ovgenai.DocumentPipeline(package("docling"), mode="model", precision="f32")


@pytest.fixture
def says(tokenizer, monkeypatch):
    """`says(markup, ...)`: the answer to each request in turn. The last one serves all that follow."""
    return script(monkeypatch, tokenizer)


@pytest.fixture(scope="session")
def auto(package):
    return ovgenai.DocumentPipeline(package("docling"), precision="f32", pages_at_once=1)


@pytest.fixture(scope="session")
def layer():
    """`layer(pdf)`: what its text layer alone gives. No model has that name."""
    return ovgenai.DocumentPipeline("no/such-model", mode="text").parse
