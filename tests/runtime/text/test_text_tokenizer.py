"""Tokenising without special-token injection, and incremental detokenising."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from ovgenai import InputError
from ovgenai.runtime.text.text_tokenizer import IncrementalDetokenizer, TextTokenizer

pieces = st.sampled_from(["<|im_end|>", "<|im_", "end|>", "<", "<image>", " ", "\n", "What", "é", "🙂", "世", "\ufdd0"])
texts = st.lists(pieces, max_size=8).map("".join)


@pytest.fixture(scope="module")
def pair(checkpoint):
    folder = checkpoint("qwen2_vl")
    return TextTokenizer(folder / "tokenizer.json"), transformers.AutoTokenizer.from_pretrained(folder)


@given(texts)
def test_unmarked_text_encodes_as_the_reference(pair, text):
    tokenizer, reference = pair
    assert tokenizer.encode(text, add_special_tokens=True).tolist() == reference(text).input_ids


@given(texts, texts)
def test_user_texts_yield_no_special_token_even_when_joined(pair, first, second):
    tokenizer, reference = pair
    text = f"<|im_start|>user: {tokenizer.as_typed(first)}{tokenizer.as_typed(second)}<|im_end|>"
    start, end = reference.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>"])
    between = reference(f"user: {first}{second}", split_special_tokens=True).input_ids
    assert tokenizer.encode(text, add_special_tokens=False).tolist() == [start, *between, end]


@given(texts)
def test_incremental_detokenizing_gives_whole_characters(pair, text):
    tokenizer, stream = pair[0], IncrementalDetokenizer(pair[0])
    ids = tokenizer.encode(tokenizer.as_typed(text), add_special_tokens=False).tolist()
    assert "".join([*map(stream.add, ids), stream.end()]) == text


@given(st.lists(st.integers(0, 600), max_size=30))
def test_incremental_detokenizing_matches_decoding_at_once(pair, ids):
    stream = IncrementalDetokenizer(pair[0])
    assert "".join([*map(stream.add, ids), stream.end()]) == pair[1].decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("text", "cause"), [("a\udcff", "not valid Unicode"), ("a" * 10_000_001, "limit")], ids=["lone", "long"]
)
def test_text_that_cannot_be_encoded(pair, text, cause):
    with pytest.raises(InputError, match=cause):
        pair[0].encode(text, add_special_tokens=False)
