"""/v1/embeddings with pictures, and with fewer dimensions."""

import numpy as np
import openai
import pytest

import ovgenai
from tests.server.chatting import PHOTO, data_url


@pytest.fixture(scope="module")
def pipelines(package):
    return {
        name: ovgenai.TextEmbeddingPipeline(package(name), precision="f32") for name in ("siglip", "embeddinggemma")
    }


@pytest.fixture(scope="module")
def server(serving_here, pipelines):
    with serving_here(pipelines) as running:
        yield running


def test_texts_and_pictures_keep_their_order(client, pipelines):
    url = data_url(PHOTO)
    inputs = [{"image": url}, "a cup", {"type": "image_url", "image_url": {"url": url}}, {"text": url[:20]}]
    vectors = [each.embedding for each in client.embeddings.create(model="siglip", input=inputs).data]
    [photo], (cup, text) = pipelines["siglip"].embed_images(PHOTO), pipelines["siglip"].embed(["a cup", url[:20]])
    np.testing.assert_allclose(vectors, [photo, cup, photo, text], atol=1e-5)
    card = client.models.retrieve("siglip")
    assert (card.input_modalities, card.dimensions) == (["text", "image"], len(photo))


def test_dimensions(client):
    [short] = client.embeddings.create(model="embeddinggemma", input="a cup", dimensions=16).data
    assert (len(short.embedding), np.linalg.norm(short.embedding)) == (16, pytest.approx(1))
    assert client.models.retrieve("embeddinggemma").dimensions == 80


@pytest.mark.parametrize(
    ("model", "item", "words"),
    [
        ("siglip", {}, "either text or an image"),
        ("siglip", {"image": "file:///a.png"}, r"input\[0\]"),
        ("embeddinggemma", {"image": data_url(PHOTO)}, "only text"),
    ],
    ids=["neither", "a file", "no tower"],
)
def test_refusals(client, model, item, words):
    with pytest.raises(openai.APIStatusError, match=words):
        client.embeddings.create(model=model, input=[item])
