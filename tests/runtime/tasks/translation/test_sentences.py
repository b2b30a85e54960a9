"""Sentence splitting is lossless, and batches are bounded."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.runtime.tasks.translation.request import BATCH_ROWS, BATCH_TOKENS, Sentence, batches, rejoined
from ovgenai.runtime.text.sentences import fitted, sentences

LINES = st.text("aBé3 \t\0\xa0\u200b\u0301.,!?\"'()。“”你🙂")


@pytest.mark.parametrize(
    ("language", "parts"),
    [
        ("en", ["Dr. Smith paid 3.50 on Jan. 5 at example.com. ", '"Why?" she asked.  ', "J. K. Rowling knew."]),
        ("deu", ["Am 3. Mai kam z.B. Hr. Müller. ", "Gut."]),
        ("zh", ["你好。", "他说：“走吧！”", "好吗？", "是的"]),
        ("ROMANCE", ["Dr. Silva saiu. ", "Fim."]),
    ],
)
def test_sentences(language, parts):
    assert sentences("".join(parts), language) == parts


@given(LINES, st.integers(1, 9))
def test_splitting_is_lossless(line, room):
    assert "".join(sentences(line, "en")) == line
    parts = list(fitted(line, lambda text: list(map(ord, text)), room))
    assert "".join(text for text, _ in parts) == line
    assert all(ids == list(map(ord, text.rstrip())) and len(ids) <= room for text, ids in parts)


def test_a_long_sentence_is_split_at_a_clause_before_a_word():
    parts = fitted("one two, three four five six seven eight", str.split, 4)
    assert [text for text, _ in parts] == ["one two, ", "three four five ", "six seven eight"]


def test_the_translation_decides_on_the_space_between_sentences():
    assert rejoined([Sentence([1], "", True)] * 2, ["Hello.", "Well?"]) == "Hello. Well?"
    assert rejoined([Sentence([1], " ", True)] * 2, ["“你好。”", "好吗？"]) == "“你好。”好吗？"


@given(st.lists(st.integers(0, 512), max_size=200), st.integers(1, 8))
def test_batches(lengths, beams):
    found = list(batches(lengths, beams))
    assert sorted(index for batch in found for index in batch) == [at for at, length in enumerate(lengths) if length]
    assert [lengths[index] for batch in found for index in batch] == sorted(filter(None, lengths))
    for batch in found:
        assert len(batch) * beams <= min(BATCH_ROWS, BATCH_TOKENS / lengths[batch[-1]])
