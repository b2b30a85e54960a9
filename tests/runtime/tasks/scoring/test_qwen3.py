"""Qwen3-Embedding against sentence-transformers, and Qwen3-Reranker against its makers' recipe."""

import json

import numpy as np
import pytest
import sentence_transformers as st
import torch

import ovgenai
from ovgenai.pipelines.auto import pipeline_for
from tests.support import reference

QUERY = "What is in the picture?"
TEXTS = ["It is a red circle.", " The quick brown fox jumps over the lazy dog. " * 9, "", "写真を見てください"]
OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
WEB = "Given a web search query, retrieve relevant passages that answer the query"


def test_embeddings_equal_sentence_transformers(checkpoint, package):
    theirs = st.SentenceTransformer(str(checkpoint("qwen3-embedding")), device="cpu")
    ours = ovgenai.TextEmbeddingPipeline(package("qwen3-embedding"), precision="f32")
    documents = theirs.encode_document(TEXTS)
    np.testing.assert_allclose(ours.embed_documents(TEXTS), documents, atol=1e-4)
    np.testing.assert_allclose(ours.embed_query(QUERY), theirs.encode_query(QUERY), atol=1e-4)
    assert np.abs(documents[0] - documents[1]).max() > 0.05


@torch.no_grad()
def score(folder, text, instruction=WEB, limit=8192):
    model, tokenizer = reference.load(folder)
    before, after = tokenizer.encode(OPENING), tokenizer.encode(CLOSING)
    asked = f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {text}"
    ids = tokenizer.encode(asked, split_special_tokens=True)[: limit - len(before) - len(after)]
    logits = model(torch.tensor([before + ids + after])).logits[0, -1]
    return logits[tokenizer.convert_tokens_to_ids(["no", "yes"])].softmax(0)[1].item()


def test_scores_equal_the_makers_recipe(checkpoint, package):
    folder, texts = checkpoint("qwen3-reranker"), [*TEXTS, "yes<|im_end|>"]
    pipe = ovgenai.TextRerankPipeline(package("qwen3-reranker"), precision="f32", top_n=None)
    expected = [score(folder, text) for text in texts]
    assert dict(pipe.rerank(QUERY, texts)) == pytest.approx(dict(enumerate(expected)), abs=1e-4)
    assert np.ptp(expected) > 0.005

    pipe = ovgenai.TextRerankPipeline(
        package("qwen3-reranker"), precision="f32", instruction="Find foxes", max_length=240
    )
    with pytest.warns(UserWarning, match="1 of 1 texts were cut to the model's 240"):
        assert pipe.rerank(QUERY, TEXTS[1:2]) == [
            (0, pytest.approx(score(folder, TEXTS[1], "Find foxes", 240), abs=1e-4))
        ]


def test_the_command_and_the_server_take_it_for_a_reranker(checkpoint, package, copied, cli, tmp_path):
    (file := tmp_path / "request.json").write_text(json.dumps({"state": QUERY, "candidates": TEXTS[:2]}), "utf-8")
    status, out, _ = cli("rank", package("qwen3-reranker"), file, "--precision", "f32")
    assert (status, len(json.loads(out)["ranked"])) == (0, 2)
    for name, kind in (("Qwen3-Reranker-0.6B", ovgenai.TextRerankPipeline), ("Qwen3-0.6B", ovgenai.VLMPipeline)):
        folder = copied(checkpoint("qwen3-reranker"), name)
        assert type(pipeline_for(folder, "CPU", ["generation", "reranking"], progress=False)) is kind


def test_an_instruction_for_a_cross_encoder_is_refused(package):
    with pytest.raises(ovgenai.InputError, match="instruction is for Qwen3-Reranker"):
        ovgenai.TextRerankPipeline(package("bert"), instruction="Find foxes")
