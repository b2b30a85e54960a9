"""A BERT-style reranker. Embedding models export in the same way, and open with TextEmbeddingPipeline."""

import sys

import ovgenai


def main(out: str, model: str = "cross-encoder/ms-marco-MiniLM-L6-v2") -> None:
    pipe = ovgenai.TextRerankPipeline(ovgenai.export_model(model, out, weights="int8"))
    print(pipe.rerank("Where is the cup?", ["It rained all day.", "The cup is on the table."]))


if __name__ == "__main__":
    main(*sys.argv[1:])
