"""The performance page says what was measured."""

from benchmarks import page, report


def test_page_and_chart_are_current():
    rendered = page.render(report.RESULTS)
    assert set(rendered) == {page.PAGE, page.PAGE.with_suffix(".svg")}
    for path, text in rendered.items():
        assert path.read_text("utf-8") == text, "run `python -m benchmarks --report-only`"
