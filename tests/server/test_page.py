"""The page in a real browser."""

import base64
import io
import json
import shutil
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import ovgenai
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from tests.server.chatting import PHOTO, data_url
from tests.support import pdfs
from tests.support.paths import ROOT
from tests.support.scripts import THOUGHT, script

pytestmark = [pytest.mark.skipif(not shutil.which("chromium"), reason="needs the program chromium"), pytest.mark.slow]
CHAT, PDF = "**/chat/completions", (ROOT / "samples" / "report.pdf").read_bytes()
GIVE = """([kind, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
    const options = {bubbles: true, dataTransfer: data, clipboardData: data};
    document.body.dispatchEvent(kind == "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
}"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(serving_here, vlm, thinker):
    with serving_here({"eyes": vlm("idefics3"), "m": ovgenai.VLMPipeline(thinker)}, max_tokens=300) as running:
        yield running


@pytest.fixture(scope="module")
def visit():
    @contextmanager
    def visit(server):
        with browser.new_context() as context:
            page, asked, errors = context.new_page(), [], []
            page.on("request", lambda request: asked.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(server.url)
            expect(page.locator("#to-chat")).to_have_attribute("aria-pressed", "true")
            yield page
        assert not errors and all(url.startswith((server.url, "data:")) for url in asked)

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield visit


@pytest.fixture
def page(visit, server):
    with visit(server) as opened:
        expect(opened.locator("#model option")).to_have_text(["eyes", "m"])
        yield opened


def give(page, kind, **files):
    page.evaluate(GIVE, [kind, [[name.replace("_", "."), list(content)] for name, content in files.items()]])


def say(page, text):
    page.fill("#text", text)
    page.keyboard.press("Enter")


def shortened(page):
    """Lets requests through for 8 tokens, and returns their bodies."""
    bodies = []

    def relay(route):
        bodies.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(bodies[-1] | {"max_tokens": 8}))

    page.route(CHAT, relay)
    return bodies


def pictures(body):
    parts = (part for message in body["messages"] if message["role"] == "user" for part in message["content"])
    return [part["image_url"]["url"].partition(",")[2] for part in parts if part["type"] == "image_url"]


def test_a_picture_is_asked_about_pruned_and_kept_over_a_reload(page, vlm):
    bodies = shortened(page)
    give(page, "drop", a_png=PHOTO)
    expect(page.get_by_alt_text("a.png")).to_be_visible()
    page.select_option("#prune", "75")
    page.dblclick("#send")
    expect(page.locator(".assistant small")).to_contain_text("First token")
    expect(page.locator(".assistant .warning")).to_contain_text("Cut off")
    overlay = page.locator("canvas").evaluate(
        brightness := "c => c.getContext('2d').getImageData(0, 0, 130, 90).data.reduce((a, b) => a + b)"
    )
    assert overlay < 0.9 * sum(Image.open(io.BytesIO(PHOTO)).convert("RGBA").tobytes())

    page.select_option("#prune", "0")
    page.reload()
    expect(page.get_by_alt_text("a.png")).to_be_visible()
    say(page, "And?")
    expect(page.locator(".assistant small")).to_have_count(2)
    assert [pictures(body) for body in bodies] == [[data_url(PHOTO).partition(",")[2]]] * 2
    expected = vlm("idefics3").generate("What is this?", PHOTO, max_new_tokens=8, pruning_ratio=75).texts[0]
    assert (bodies[1]["messages"][1]["content"], page.locator("canvas").evaluate(brightness)) == (expected, overlay)


def test_files_are_refused_removed_and_cleared_one_by_one(page):
    Image.open(io.BytesIO(PHOTO)).save(tiff := io.BytesIO(), "tiff")
    give(page, "paste", junk_txt=b"junk", a_tif=tiff.getvalue(), b_pdf=PDF)
    expect(page.locator("#waiting figure")).to_have_count(2)
    expect(page.locator("#notices")).to_contain_text("junk.txt is empty or not a picture")
    page.get_by_label("Remove a.tif").click()
    expect(page.locator("#waiting figcaption")).to_contain_text(["b.pdf"])
    page.click("#clear")
    expect(page.locator("#waiting figure, #notices p")).to_have_count(0)


def test_a_question_without_an_answer_goes_back_into_the_box(page):
    give(page, "drop", a_png=PHOTO)
    expect(page.locator("#waiting img")).to_have_count(1)
    failures = {
        "cannot be reached": lambda route: route.abort(),
        "status 502": lambda route: route.fulfill(status=502, body="<h1>"),
    }
    page.route(CHAT, lambda route: None)
    say(page, "Why?")
    page.get_by_role("button", name="Stop").click()
    for message, failure in failures.items():
        expect(page.locator("#text")).to_have_value("Why?")
        page.route(CHAT, failure)
        page.click("#send")
        expect(page.locator("#notices")).to_contain_text(message)
    half = f"data: {json.dumps({'choices': [{'delta': {'content': 'It is'}}]})}\n\n"
    page.route(CHAT, lambda route: route.fulfill(body=half))
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".assistant")).to_contain_text("It isThe connection broke")
    bodies = shortened(page)
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".assistant small")).to_have_count(1)
    assert (len(bodies[0]["messages"]), len(pictures(bodies[0])), page.locator(".error").count()) == (1, 1, 0)


def test_markdown_and_thinking_are_shown_and_markup_stays_text(page, replies):
    markup = "<img src=x onerror=document.title=1>"
    replies(f"{THOUGHT}# A\n\n|a|**b**|\n|-|-|\n|1|2 \\| 3|\n\n1. x\n   - y\n2. z\n\n```\n<b>\n```\n2 * 3 * 4 {markup}")
    page.select_option("#model", "m")
    say(page, markup)
    expect(page.locator(".assistant small")).to_be_visible()
    shown = {"h2": ["A"], "th strong": ["b"], "td": ["1", "2 | 3"], "ol ul li": ["y"], "pre": ["<b>"]}
    for selector, texts in (shown | {".markdown > p": [f"2 * 3 * 4 {markup}"]}).items():
        assert page.locator(f".assistant {selector}").all_text_contents() == texts
    assert (page.locator("main img, main b").count(), page.title()) == (0, "ovgenai")
    expect(page.get_by_text("Look it up.")).to_be_hidden()
    page.click("summary")
    expect(page.get_by_text("Look it up.")).to_be_visible()


def test_scrolling_follows_only_a_reader_at_the_end(page):
    held = []
    page.route(CHAT, lambda route: held.append(route))
    reply = (
        f"data: {json.dumps({'choices': [{'delta': {'content': 'line' + chr(10) * 2}}]})}\n\n" * 80 + "data: [DONE]\n\n"
    )
    for scrolls_up in (False, True):
        with page.expect_request(CHAT):
            say(page, "Go on.")
        while not held:
            page.wait_for_timeout(10)
        page.evaluate("up => up && document.querySelector('main').scrollTo(0, 0)", scrolls_up)
        held.pop().fulfill(body=reply)
        expect(page.locator("#send")).to_have_text("Send")
        assert (page.evaluate("document.querySelector('main').scrollTop") == 0) == scrolls_up


def test_the_key_and_a_server_without_a_suitable_model(visit, serving_here):
    with serving_here({}, api_key="kø") as server, visit(server) as page:
        expect(page.locator(".error")).to_contain_text("needs an API key")
        for key, message in (("wrong", "key is wrong"), ("kø", "no model that chats")):
            page.fill("#key", key)
            page.keyboard.press("Enter")
            expect(page.locator("#notices p")).to_contain_text([message])
        assert page.locator(".error").count() == 0


def test_a_pdf_is_parsed_shown_and_downloaded(visit, serving_here, package, monkeypatch):
    latex = r"<formula>\frac{a}{\href{javascript:x}{b}}</formula></doctag>"
    script(monkeypatch, TextTokenizer(package("docling") / "tokenizer.json"))(latex)
    report = pdfs.pdf([(50, 60, "Title", "/B 20 Tf"), *pdfs.LINES[1:3], (200, 140, "a = b", "/I 10 Tf")])
    expected = ovgenai.DocumentPipeline(package("docling")).parse(report)
    with serving_here({"reader": ovgenai.VLMPipeline(package("docling"))}) as server, visit(server) as page:
        page.click("#to-parse")
        expect(page.locator("#model")).to_have_value("reader")
        expect(page.locator("#text")).to_be_hidden()
        give(page, "drop", report_pdf=report)
        expect(page.locator("#progress")).to_have_text(
            f"report.pdf: {len(expected.pages)} of {len(expected.pages)} pages"
        )
        expect(page.get_by_alt_text("Page 1")).to_be_visible()
        expect(page.locator(".page h2")).to_have_text("Title")
        expect(page.locator("section.by-model math mfrac")).to_be_visible()
        assert (page.locator("span.by-model").count(), page.locator(".page [href]").count()) == (1, 0)
        with page.expect_download() as download:
            page.click("#download")
        assert (download.value.suggested_filename, download.value.path().read_text("utf-8")) == (
            "report.md",
            expected.markdown,
        )
        page.click("#forget")
        page.reload()
        expect(page.locator("#model")).to_have_value("reader")
        expect(page.locator(".page")).to_have_count(0)


def answering(page, text="Yes."):
    chunk = json.dumps({"choices": [{"delta": {"content": text}}]})
    page.context.route(CHAT, lambda route: route.fulfill(body=f"data: {chunk}\n\ndata: [DONE]\n\n"))


def holding(page, pattern):
    """Holds requests back, and returns a function that waits for the next of them."""
    held = []
    page.route(pattern, lambda route: held.append(route))

    def next_one():
        for _ in range(3000):
            if held:
                return held.pop(0)
            page.wait_for_timeout(10)
        raise AssertionError(f"No request came to {pattern}")

    return next_one


def card(name, *modalities, parse=False, loaded=True):
    facts = {"task": "generation", "chat": True, "parse": parse, "loaded": loaded}
    return {"id": name, "input_modalities": ["text", *modalities]} | facts


def offering(page, cards):
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": cards}))
    page.reload()


def test_tabs_share_one_chat_and_none_undoes_another(page):
    answering(page)
    say(page, "One")
    expect(page.locator(".assistant")).to_have_text("ThinkingYes.")
    (other := page.context.new_page()).goto(page.url)
    expect(other.locator(".user")).to_have_text(["One"])
    say(other, "Two")
    expect(page.locator(".assistant .markdown")).to_have_count(2)
    page.fill("#text", "x")
    expect(other.locator("#text")).to_have_value("x")
    other.reload()
    expect(other.locator(".user")).to_have_text(["One", "Two"])

    holding(page, CHAT)
    say(page, "Three")
    expect(other.locator(".assistant").last).to_contain_text("Another tab")
    other.reload()
    expect(other.locator(".user")).to_have_text(["One", "Two", "Three"])
    other.click("#clear")
    expect(page.locator("#send")).to_have_text("Send")
    page.fill("#text", "y")
    page.reload()
    for tab in (page, other):
        expect(tab.locator("#text")).to_have_value("y")
        expect(tab.locator(".turn")).to_have_count(0)


def test_a_chat_stored_as_one_record_opens_whole(page):
    file = {"name": "a.png", "url": data_url(PHOTO), "count": 1, "pictures": [data_url(PHOTO)]}
    turn = {"text": "Old?", "files": [file], "answer": {"content": "Old.", "reasoning": "", "status": "done"}}
    settings = {"chat": "eyes", "parse": "", "detail": "low", "prune": "0", "thinking": ""}
    old = {
        "view": "chat",
        "settings": settings,
        "draft": {"text": "And?", "files": []},
        "turns": [turn],
        "document": None,
    }
    url = page.url
    page.goto(f"{url}health")
    store = """old => new Promise((resolve) => (indexedDB.open("ovgenai").onsuccess = ({target}) => {
        const store = target.result.transaction("state", "readwrite").objectStore("state");
        store.clear(), store.put(old, "state"), (store.transaction.oncomplete = () => resolve());
    }))"""
    page.evaluate(store, old)
    page.goto(url)
    expect(page.locator("#text")).to_have_value("And?")
    bodies = shortened(page)
    page.click("#send")
    expect(page.locator(".assistant small")).to_have_count(1)
    page.reload()
    expect(page.locator(".user .typed")).to_have_text(["Old?", "And?"])
    assert (base64.b64decode(*pictures(bodies[0])), bodies[0]["detail"]) == (PHOTO, "low")


def test_the_model_takes_pictures_and_the_list_follows_the_server(page):
    offering(page, cards := [card("a-reader", "image", parse=True), card("b-text")])
    expect(page.locator("#model")).to_have_value("b-text")
    cards.append(card("c-eyes", "image"))
    page.hover("#model")
    expect(page.locator("#model")).to_have_value("c-eyes")
    page.select_option("#model", "b-text")
    give(page, "drop", a_png=PHOTO)
    expect(page.locator("#notices")).to_contain_text("b-text takes no pictures")

    cards[:] = [card("renamed", "image", loaded=False)]
    next_request = holding(page, CHAT)
    say(page, "Hi")
    assert next_request().request.post_data_json["model"] == "renamed"
    expect(page.locator(".assistant")).to_contain_text("Loading renamed…")


def test_files_larger_than_a_body_are_sent_once_and_again_when_gone(visit, serving_here, vlm, tmp_path):
    padding = bytes(1200 << 10)
    files = dict.fromkeys(("a.png", "b.png", "c.png"), PHOTO + padding)
    files["scan.pdf"] = PDF + b"%" + padding + b"\n" + PDF[PDF.rindex(b"startxref") :]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    def forget_uploads(route):
        route.continue_(post_data=route.request.post_data.replace("upload:", "upload:x"))

    with serving_here({"eyes": vlm("idefics3")}, max_body_mb=1, max_tokens=4) as server, visit(server) as page:
        uploads = []
        page.on("request", lambda request: request.url.endswith("/attachments") and uploads.append(request.url))
        page.select_option("#detail", "low")
        page.set_input_files("#file", [tmp_path / name for name in files])
        say(page, "What?")
        expect(page.locator(".assistant small")).to_have_count(1)
        assert (len(uploads), page.locator(".user figure").count()) == (4, 4)
        page.route(CHAT, forget_uploads, times=1)
        say(page, "And?")
        expect(page.locator(".assistant small")).to_have_count(2)
        assert len(uploads) == 8


def test_a_file_waits_for_the_key(visit, serving_here, vlm):
    with serving_here({"eyes": vlm("idefics3")}, api_key="k") as server, visit(server) as page:
        give(page, "drop", a_png=PHOTO)
        expect(page.locator("#notices")).to_contain_text("a.png waits for the API key")
        page.fill("#key", "k")
        page.keyboard.press("Enter")
        expect(page.get_by_alt_text("a.png")).to_be_visible()
        expect(page.locator("#notices p")).to_have_count(0)


@pytest.mark.parametrize("content", [PHOTO, b"junk"], ids=["read", "refused"])
def test_enter_waits_for_a_file_and_never_sends_without_it(page, content):
    bodies, next_preview = shortened(page), holding(page, "**/preview")
    give(page, "drop", a_png=content)
    say(page, "Why?")
    next_preview().continue_()
    if content != PHOTO:
        expect(page.locator("#notices")).to_contain_text("not a picture")
        page.keyboard.press("Enter")
        expect(page.locator("#text")).to_have_value("Why?")
        page.get_by_role("button", name="Go on without it").click()
        page.click("#send")
    expect(page.locator(".assistant small")).to_have_count(1)
    assert [len(pictures(body)) for body in bodies] == [int(content == PHOTO)]


def test_a_long_prompt_gets_the_pages_own_remedy_and_no_retry(page):
    say(page, "word " * 20_000)
    expect(page.locator("#notices")).to_contain_text("Shorten the message")
    assert "max_" not in page.inner_text("#notices") and page.locator("#notices button").count() == 0


def test_a_refused_file_leaves_the_running_parse_alone(page):
    offering(page, [card("reader", "image", parse=True)])
    page.click("#to-parse")
    next_request = holding(page, "**/v1/parse")
    give(page, "drop", report_pdf=PDF)
    running = next_request()
    give(page, "drop", junk_txt=b"junk")
    next_request().fulfill(status=400, json={"error": {"message": "junk.txt is no document."}})
    expect(page.locator("#notices")).to_contain_text("no document")
    events = [{"count": 1}, {"page": 1, "markdown": "Text", "warnings": [], "picture": data_url(PHOTO)}]
    running.fulfill(body="".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n")
    expect(page.locator("#progress")).to_have_text("report.pdf: 1 of 1 pages")


def test_a_phone_has_room_for_the_chat_and_for_fingers(page):
    answering(page, "A long answer. " * 30)
    say(page, "Why?")
    expect(page.locator(".assistant")).to_contain_text("long")
    give(page, "drop", a_png=PHOTO, b_pdf=PDF, c_png=PHOTO, junk_txt=b"junk")
    expect(page.locator("#notices")).to_contain_text("junk.txt")
    for width, height in ((375, 667), (667, 375)):
        page.set_viewport_size({"width": width, "height": height})
        main, send, select = (page.locator(name).bounding_box() for name in ("main", "#send", "#detail"))
        assert main["height"] >= 96 and select["height"] >= 44 and send["y"] + send["height"] <= height
        assert page.evaluate("document.documentElement.scrollWidth") == width
