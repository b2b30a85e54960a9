"""Qwen3-Embedding and Qwen3-Reranker, as they were released."""

from functools import partial

from tokenizers import processors

from tests.support import layouts, tiny, vocabularies

_MODULES = (("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize"))


def ending_vocabulary():
    tokenizer, end = vocabularies.qwen(), "<|endoftext|>"
    special = [(end, tokenizer.convert_tokens_to_ids(end))]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(f"$A {end}", special_tokens=special)
    return tokenizer


def embedder(folder):
    """Its config still says `Qwen3ForCausalLM`, but its tensors are the bare model's."""
    tiny.text_model("qwen3", ending_vocabulary, folder, head_dim=32, tie_word_embeddings=True)
    layouts.rename_tensors(folder, lambda name: name.removeprefix("model."))
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(_MODULES)
    ]
    layouts.write_json(folder / "modules.json", modules)
    (folder / "1_Pooling").mkdir()
    pooling = {"word_embedding_dimension": 96, "pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    layouts.write_json(folder / "1_Pooling" / "config.json", pooling | {"include_prompt": True})
    prompts = {"query": "Instruct: Find what answers the query\nQuery:", "document": ""}
    layouts.write_json(folder / "config_sentence_transformers.json", {"prompts": prompts, "default_prompt_name": None})
    return folder


def _judging_vocabulary():
    tokenizer = vocabularies.qwen()
    tokenizer.add_tokens(["yes", "no", "<think>", "</think>"])
    return tokenizer


OTHERS = {
    "qwen3-embedding": embedder,
    "qwen3-reranker": partial(tiny.text_model, "qwen3", _judging_vocabulary, head_dim=32),
}
