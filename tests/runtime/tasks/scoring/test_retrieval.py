"""Rerankers and embedding models against sentence-transformers."""

import json
from functools import cache

import numpy as np
import pytest
import sentence_transformers as st
import torch
import transformers as tf
from sentence_transformers.sentence_transformer import modules

import ovgenai
from ovgenai.families.scoring.pooling import MODES, Pooling
from tests.support import layouts

RERANKER, MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is well known for its museums.",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "",
    " Zürich, 東京 and São Paulo are cities too. ",
    "Berlin is well known for its parks and lakes.",
    "Many people moved to the city after the war. " * 70,
]


@cache
def reranker():
    return ovgenai.TextRerankPipeline(RERANKER, "CPU", precision="f32", top_n=None, progress=False)


@cache
def embedder(name=MINILM):
    return ovgenai.TextEmbeddingPipeline(name, "CPU", precision="f32", progress=False)


@pytest.mark.filterwarnings("ignore:.*were cut")
@pytest.mark.slow
def test_scores_equal_the_references_alone_and_in_a_ragged_batch():
    model = st.CrossEncoder(RERANKER, activation_fn=torch.nn.Identity())
    for query in (QUERY, "Who lives in Berlin? " * 70):
        logits = model.predict([(query, text) for text in TEXTS])
        np.testing.assert_allclose(reranker()._scorer.logits(query, TEXTS)[0], logits, atol=1e-3)
    expected = torch.tensor(model.predict([(QUERY, text) for text in TEXTS])).sigmoid()
    ranking = reranker().rerank(QUERY, TEXTS)
    assert [index for index, _ in ranking] == expected.argsort(descending=True).tolist()
    for index, score in ranking:
        assert score == pytest.approx(float(expected[index]), rel=1e-3)
        assert reranker().rerank(QUERY, [TEXTS[index]]) == [(0, pytest.approx(score, rel=1e-3))]


@pytest.mark.parametrize("name", [MINILM, "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"])
@pytest.mark.slow
def test_embeddings_equal_the_references_alone_and_in_a_ragged_batch(name):
    expected = st.SentenceTransformer(name).encode(TEXTS)
    with pytest.warns(UserWarning, match="1 of 6 texts were cut"):
        np.testing.assert_allclose(embedder(name).embed_documents(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose(embedder(name).embed_query(TEXTS[1]), expected[1], atol=1e-4)


@pytest.mark.slow
def test_the_config_of_openvino_genai():
    kind = ovgenai.TextEmbeddingPipeline
    config = kind.Config(pooling_type=kind.PoolingType.CLS, normalize=False, query_instruction="query: ")
    pipe, tokenizer = kind(MINILM, "CPU", config, precision="f32"), tf.AutoTokenizer.from_pretrained(MINILM)
    inputs = tokenizer(f"query: {QUERY} [SEP]", split_special_tokens=True, return_tensors="pt")
    expected = tf.AutoModel.from_pretrained(MINILM)(**inputs).last_hidden_state[0, 0].detach()
    np.testing.assert_allclose(pipe.embed_query(f"{QUERY} [SEP]"), expected, atol=1e-3)
    assert pipe.embed_documents([]) == []
    for texts, message in (
        ("text", "give a list"),
        (["a", None], r"texts\[1\] is a NoneType"),
        (["\ud800"], "Unicode"),
    ):
        with pytest.raises(ovgenai.InputError, match=message):
            pipe.embed_documents(texts)


def test_roberta_with_two_labels(checkpoint, package):
    folder, texts = checkpoint("bert"), ["a cat", "the lazy dog waits by the river", "one word"]
    model, tokenizer = (
        tf.AutoModelForSequenceClassification.from_pretrained(folder),
        tf.AutoTokenizer.from_pretrained(folder),
    )
    expected = [
        model(**tokenizer("What is this?", text, return_tensors="pt")).logits.softmax(1)[0, 1].item() for text in texts
    ]
    ranking = ovgenai.TextRerankPipeline(package("bert"), precision="f32").rerank("What is this?", texts)
    assert np.ptp(expected) > 0.01
    assert dict(ranking) == pytest.approx(dict(enumerate(expected)), abs=1e-4)


def test_every_pooling_mode_and_a_module_that_is_refused(tmp_path):
    flags = {f"pooling_mode_{mode}": True for mode in MODES}
    (tmp_path / "1_Pooling").mkdir()
    layouts.write_json(tmp_path / "1_Pooling" / "config.json", flags)
    rows = torch.randn(1, 5, 4)
    expected = modules.Pooling(4, **flags)({"token_embeddings": rows.clone(), "attention_mask": torch.ones(1, 5)})
    ours = np.concatenate([MODES[mode](rows[0].numpy()) for mode in Pooling.read(tmp_path).modes])
    np.testing.assert_allclose(ours, expected["sentence_embedding"][0], atol=1e-5)
    layouts.write_json(tmp_path / "modules.json", [{"type": "sentence_transformers.models.Dense"}])
    with pytest.raises(ovgenai.ModelError, match="has the modules Dense"):
        Pooling.read(tmp_path)


@pytest.mark.parametrize("name", [RERANKER, MINILM])
@pytest.mark.slow
def test_the_command(cli, tmp_path, name):
    request = {"state": QUERY, "candidates": {"museums": TEXTS[0], "people": TEXTS[1]}}
    (file := tmp_path / "request.json").write_text(json.dumps(request), encoding="utf-8")
    code, out, _ = cli("rank", name, file, "--precision", "f32")
    best, other = json.loads(out)["ranked"]
    assert (code, best["key"], best["rank"], best["probability"] + other["probability"]) == (
        0,
        "people",
        1,
        pytest.approx(1),
    )
    assert best["score"] > other["score"]
