"""The performance page says what was measured."""

import pytest

from benchmarks import page, question_sets, report


def test_the_tables_are_current():
    rendered = page.render(report.RESULTS)
    assert set(rendered) == set(page.PAGES)
    for path, text in rendered.items():
        assert path.read_text("utf-8") == text, "run `python -m benchmarks --report-only`"


@pytest.mark.parametrize(
    ("reply", "answer", "is_right"),
    [
        *[(" 104.", "100", True), ("106", "100", False), ("32%.", "32.115", True), ("-5.1", "-5", True)],
        *[("0.", "0", True), ("0.01", "0", False), (" no.", "No", True), ("No, it is not.", "No", False)],
    ],
)
def test_relaxed_accuracy(reply, answer, is_right):
    assert question_sets.relaxed_match(reply, answer) == is_right


def test_word_errors_count_substitutions_insertions_and_deletions():
    said = ["the", "cat", "sat", "down"]
    heard = ["the cat sat down", "a cat sat down now", "cat down", ""]
    assert [question_sets.edit_distance(text.split(), said) for text in heard] == [0, 2, 2, 4]
