"""/v1/parse, and Mistral's /v1/ocr through its own client."""

import base64

import pytest
from mistralai.client import Mistral

import ovgenai
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from tests.documents.test_auto import FORMULA, LATEX, scan, with_picture
from tests.documents.test_formats import word_file
from tests.support import pdfs
from tests.support.awkward import picture
from tests.support.scripts import script

REPORT = pdfs.pdf(pdfs.LINES, FORMULA)


@pytest.fixture
def says(package, monkeypatch):
    return script(monkeypatch, TextTokenizer(package("docling") / "tokenizer.json"))


@pytest.fixture(scope="module")
def server(serving_here, package, vlm):
    pipelines = {"chat": vlm("idefics3"), "reader": ovgenai.VLMPipeline(package("docling"))}
    with serving_here(pipelines, api_key="k", max_tokens=120, max_frames=3) as running:
        yield running


@pytest.fixture
def http(server):
    return server.http(headers={"x-api-key": "k"})


@pytest.fixture
def mistral(server):
    with Mistral(api_key="k", server_url=server.url) as client:
        yield client


def data_url(content):
    return f"data:application/pdf;base64,{base64.b64encode(content).decode()}"


def test_the_calls_that_open_webui_makes(mistral, says):
    says(LATEX)
    uploaded = mistral.files.upload(file={"file_name": "a.pdf", "content": REPORT}, purpose="ocr")
    url = mistral.files.get_signed_url(file_id=uploaded.id, expiry=1).url
    reply = mistral.ocr.process(model="mistral-ocr-latest", document={"type": "document_url", "document_url": url})
    assert [(page.index, page.dimensions.width) for page in reply.pages] == [(0, 1000), (1, 1000)]
    assert ("| Spade" in reply.pages[0].markdown, "$$a = b + c" in reply.pages[1].markdown) == (True, True)
    assert (reply.model, reply.usage_info.pages_processed) == ("reader", 2)
    assert (mistral.files.retrieve(file_id=uploaded.id).filename, uploaded.size_bytes) == ("a.pdf", len(REPORT))
    assert mistral.files.download(file_id=uploaded.id).read() == REPORT
    assert mistral.files.delete(file_id=uploaded.id).deleted
    with pytest.raises(Exception, match="no longer has"):
        mistral.files.retrieve(file_id=uploaded.id)


def test_pages_figures_and_office_files(mistral):
    document = {
        "type": "document_url",
        "document_url": data_url(with_picture(pdfs.LINES[:3], picture(200, 300), (50, 100))),
    }
    [page] = mistral.ocr.process(model="reader", document=document, pages=[0], include_image_base64=True).pages
    [image] = page.images
    assert (f"![{image.id}]({image.id})" in page.markdown, image.top_left_x) == (True, 100)
    assert image.image_base64.startswith("data:image/png;base64,")
    assert mistral.ocr.process(model="reader", document=document, image_limit=0).pages[0].images == []
    uploaded = mistral.files.upload(file={"file_name": "a.docx", "content": word_file()}, purpose="ocr")
    assert "## Lease" in mistral.ocr.process(model="reader", document={"file_id": uploaded.id}).pages[0].markdown


def test_a_plain_upload_gets_one_json_with_boxes(http, says):
    says(LATEX)
    form = http.post("/v1/parse", files={"file": ("a.pdf", REPORT)}, data={"pages": "2"}).json()
    assert form == http.post("/v1/parse?pages=2", content=REPORT).json()
    assert form == http.post("/v1/parse", json={"file": data_url(REPORT), "pages": "2", "stream": False}).json()
    formula = form["pages"][0]["blocks"][1]
    assert formula == {
        "label": "formula",
        "source": "model",
        "text": "a = b + c",
        "box": pytest.approx([0.4, 0.264, 0.48, 0.284], abs=0.01),
    }
    assert "$$" not in http.post("/v1/parse?mode=text", content=REPORT).json()["markdown"]


def test_limits_and_metrics_hold(http, says):
    def counted(name):
        lines = http.get("/metrics").text.splitlines()
        return sum(
            float(line.split()[-1])
            for line in lines
            if line.startswith("ovgenai_") and name in line and "_total" in line
        )

    says("<doctag><text>" + " ".join(map(str, range(900))))
    before = counted('kind="completion"'), counted('source="model"')
    [page] = http.post("/v1/parse", content=with_picture([], scan(), (0, 0))).json()["pages"]
    assert (page["failed"], "limit of tokens" in page["warnings"][0]) == (True, True)
    assert (counted('kind="completion"') - before[0], counted('source="model"') - before[1]) == (120, 1)
    document = {"document_url": data_url(pdfs.pdf(*[pdfs.LINES] * 4))}
    for body, words in (({}, "more than 3"), ({"pages": [7]}, "no page"), ({"table_format": "html"}, "table_format")):
        reply = http.post("/v1/ocr", json={"document": document} | body)
        assert (reply.status_code, words in reply.text) == (400, True)


def test_files_need_the_key_and_are_not_listed(server, http):
    assert server.http().post("/v1/files", files={"file": REPORT}).status_code == 401
    assert (http.get("/v1/files").status_code, http.post("/v1/files", json={}).status_code) == (405, 400)
