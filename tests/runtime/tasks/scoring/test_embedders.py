"""Embedders that see both ways, and those for pictures, against sentence-transformers and transformers."""

import numpy as np
import pytest
import sentence_transformers as st
import torch
import transformers as tf
from PIL import Image
from transformers.models.lfm2.modeling_lfm2 import Lfm2ShortConv

import ovgenai
from tests.support import layouts
from tests.support.awkward import picture
from tests.support.families.embedders import pooled
from tests.support.paths import PHOTO

TEXTS = ["the ship sails.", "a cup of coffee on a wooden table, beside a window that looks out to sea.", "why?"]
PICTURES = [picture(90, 61), picture(40, 150), picture(32, 32)]


def load(folder, **options):
    return ovgenai.TextEmbeddingPipeline(folder, precision="f32", progress=False, **options)


def unit(vectors):
    return torch.nn.functional.normalize(vectors, dim=-1).numpy()


@pytest.mark.parametrize("name", ["embeddinggemma", "modernbert-embedder"])
def test_vectors_equal_the_references_in_a_ragged_batch(checkpoint, package, name, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.tasks.scoring.encoder._MOST_PADDING", 1)
    expected = st.SentenceTransformer(str(checkpoint(name))).encode(TEXTS)
    np.testing.assert_allclose(load(package(name)).embed_documents(TEXTS), expected, atol=1e-4)


@torch.no_grad()
def test_lfm2_sees_both_ways(checkpoint, package, monkeypatch):
    """transformers has only the causal model. The makers' code lifts its mask and centres its convolutions."""

    def centred(self, hidden_states, **_):
        before, after, values = self.in_proj(hidden_states).transpose(1, 2).chunk(3, 1)
        mixed = torch.nn.functional.conv1d(before * values, self.conv.weight, padding=1, groups=len(self.conv.weight))
        return self.out_proj((after * mixed).transpose(1, 2))

    monkeypatch.setattr(Lfm2ShortConv, "forward", centred)
    monkeypatch.setattr("ovgenai.runtime.tasks.scoring.encoder._MOST_PADDING", 1)
    folder = checkpoint("lfm2-embedder")
    model = tf.Lfm2Model.from_pretrained(folder, attn_implementation="eager")
    model.config.is_causal = False
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    states = [model(**tokenizer(text, return_tensors="pt"), use_cache=False).last_hidden_state[0, 0] for text in TEXTS]
    vectors = np.array(load(package("lfm2-embedder")).embed_documents(TEXTS))
    np.testing.assert_allclose(vectors, unit(torch.stack(states)), atol=1e-4)
    assert vectors[0] @ vectors[1] < 0.99


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_a_modernbert_reranker(checkpoint, package, pooling):
    model = st.CrossEncoder(str(checkpoint("modernbert-reranker", classifier_pooling=pooling)))
    expected = model.predict([("ships", text) for text in TEXTS])
    pipe = ovgenai.TextRerankPipeline(package("modernbert-reranker", classifier_pooling=pooling), precision="f32")
    np.testing.assert_allclose([score for _, score in sorted(pipe.rerank("ships", TEXTS))], expected, atol=1e-4)


@torch.no_grad()
def dual_reference(folder, pictures):
    model = tf.AutoModel.from_pretrained(folder)
    tokenizer = tf.PreTrainedTokenizerFast.from_pretrained(folder)
    padding = {} if model.config.model_type == "clip" else {"padding": "max_length", "max_length": 64}
    ids = [tokenizer(text, return_tensors="pt", **padding).input_ids for text in TEXTS]
    pixels = tf.AutoImageProcessor.from_pretrained(folder, backend="pil")(pictures, return_tensors="pt")
    texts = torch.cat([model.get_text_features(input_ids=each).pooler_output for each in ids])
    return unit(texts), unit(model.get_image_features(**pixels).pooler_output)


@pytest.mark.parametrize("name", ["clip", "siglip", "siglip2"])
def test_texts_and_pictures_in_one_space(checkpoint, package, name, monkeypatch):
    monkeypatch.setattr("ovgenai.runtime.tasks.scoring.encoder._MOST_PADDING", 1)
    texts, pictures = dual_reference(checkpoint(name), [Image.fromarray(each) for each in PICTURES])
    pipe = load(package(name), batch_size=2)
    np.testing.assert_allclose(pipe.embed_documents(TEXTS), texts, atol=1e-4)
    np.testing.assert_allclose(pipe.embed_images(PICTURES), pictures, atol=2e-3)
    assert pipe.embed_images([]) == []


def test_dimensions_only_for_a_model_that_was_trained_for_them(checkpoint, package):
    reference = st.SentenceTransformer(str(checkpoint("embeddinggemma")), truncate_dim=32)
    expected = reference.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(load(package("embeddinggemma"), dimensions=32).embed(TEXTS), expected, atol=1e-4)
    for name, dimensions, words in (("embeddinggemma", 81, "have 80"), ("modernbert-embedder", 32, "not known")):
        with pytest.raises(ovgenai.InputError, match=words):
            load(package(name), dimensions=dimensions).embed(TEXTS)


def test_a_text_embedder_refuses_pictures(package):
    with pytest.raises(ovgenai.InputError, match="only text"):
        load(package("embeddinggemma")).embed_images(PICTURES)


@pytest.mark.parametrize(
    ("name", "mode", "changes", "words"),
    [
        ("llama", "cls_token", {}, "first token"),
        ("llama", "lasttoken", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("qwen3_vl", "lasttoken", {}, "an embedder"),
        ("gemma3_text", None, {"use_bidirectional_attention": True}, "is an embedder"),
    ],
)
def test_an_embedder_that_would_be_wrong_is_refused(cli, checkpoint, copied, name, mode, changes, words):
    folder = copied(checkpoint(name))
    if mode:
        pooled(folder, mode)
    with layouts.edited_json(folder / "config.json") as config:
        config |= changes
    code, _, err = cli("run", folder, "Hello")
    assert (code, words in err) == (2, True), err


def test_the_smoke_run_compares_two_texts(checkpoint, copied, tmp_path):
    folder = copied(checkpoint("modernbert-embedder"))
    tensors = layouts.read_tensors(folder)
    tensors["final_norm.weight"].zero_()
    layouts.write_tensors(folder, tensors)
    with pytest.raises(ovgenai.ModelError, match="two unrelated texts"):
        ovgenai.export_model(folder, tmp_path / "package", progress=False)


@pytest.mark.slow
def test_real_modernbert():
    name = "ibm-granite/granite-embedding-small-english-r2"
    texts = [*TEXTS, "Many people moved to the city after the war. " * 40]
    expected = st.SentenceTransformer(name, model_kwargs={"dtype": torch.float32}).encode(texts)
    np.testing.assert_allclose(load(name).embed_documents(texts), expected, atol=2e-3)


@pytest.mark.large
def test_real_siglip2():
    name = "google/siglip2-base-patch16-224"
    texts, pictures = dual_reference(name, [Image.open(PHOTO)])
    pipe = ovgenai.TextEmbeddingPipeline(name, progress=False)
    ours = np.array(pipe.embed_documents([text.title() for text in TEXTS]) + pipe.embed_images(PHOTO))
    assert min((ours * np.vstack([texts, pictures])).sum(1)) > 0.995
    assert (ours[:3] @ ours[3]).argmax() == 1


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_the_quick_defaults_stay_near_f32_and_are_profiled(package, name):
    exact = ovgenai.TextEmbeddingPipeline(package(name), precision="f32").embed_images(PHOTO)
    pipe = ovgenai.TextEmbeddingPipeline(package(name, "int8"), profile=True)
    assert np.vdot(pipe.embed_images(PHOTO), exact) > 0.99
    assert any("vision_model" in row["node"] for row in pipe.get_profile())
