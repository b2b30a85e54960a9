"""The report of a comparison in a real browser."""

import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from ovgenai.comparing.questions import Question
from ovgenai.comparing.results import Comparison, Reply, Row
from tests.support.awkward import picture

pytestmark = [pytest.mark.skipif(not shutil.which("chromium"), reason="needs the program chromium"), pytest.mark.slow]


def test_all_pictures_keep_their_size_beside_a_long_answer_that_is_marked_as_cut(tmp_path):
    Image.fromarray(picture(300, 300)).save(photo := tmp_path / "a.png")
    messages = [{"role": "user", "content": [{"type": "image", "image": photo}, {"type": "text", "text": "Who?"}]}]
    replies = [Reply("A long answer goes on. " * 40, None, 1, 1, is_cut=True), Reply("Short.", None, 1, 1)]
    questions = [Question(1, "What?", {"images": [photo, photo]}, []), Question(2, messages, {}, ["Nobody"])]
    Comparison(["a", "b"], [1, 1], [Row(each, replies) for each in questions]).save(path := tmp_path / "report.html")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        page.goto(path.as_uri())
        for width in (1200, 900, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.locator("img").evaluate_all("all => all.map((each) => each.width)") == [160] * 3
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert (page.locator("[data-label=A] .cut").count(), page.locator("[data-label=B] .cut").count()) == (2, 0)
