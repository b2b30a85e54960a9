from functools import cache

import pytest

import ovgenai


@pytest.fixture(scope="session")
def translator(package):
    """`translator(name, **overrides)`: a pipeline on the CPU in f32."""
    return cache(lambda name, **overrides: ovgenai.TranslationPipeline(package(name, **overrides), precision="f32"))
