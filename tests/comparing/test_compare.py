"""`ovgenai compare`: KL divergence, top-1 agreement and accuracy of two packages or two settings."""

import json

import pytest
import torch
import transformers
from PIL import Image

import ovgenai
from ovgenai.comparing.questions import Question
from tests.support.awkward import picture

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def data(tmp_path, vlm):
    Image.fromarray(picture(130, 90)).save(tmp_path / "a.png")
    said = vlm("idefics3").generate("What?", tmp_path / "a.png", max_new_tokens=8).texts[0]
    rows = [{"question": "What?", "image": "a.png", "answer": said}, {"id": MARKUP, "prompt": MARKUP, "answer": MARKUP}]
    rows += [{"prompt": "Why?", "images": ["a.png"]}, {"prompt": "Who?", "image": f"{MARKUP}.png"}]
    (path := tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")
    return path


@pytest.fixture
def compare(cli, data):
    def run(a, b, *flags):
        flags = ("--precision=f32", "--max-new-tokens=8", "--json", "-o", data.with_name("report.html"), *flags)
        code, out, error = cli("compare", a, b, data, *flags)
        assert code == 2  # the last question's picture is missing
        return json.loads(out) if out else error

    return run


def test_a_package_agrees_with_itself_and_its_report_escapes_all_text(compare, package, data):
    summary = compare(package("idefics3"), package("idefics3"))
    assert (summary["top1_agreement"], summary["kl_divergence"], summary["changed"]) == (1, 0, [])
    assert (summary["a"]["accuracy"], summary["with_answers"], [row["id"] for row in summary["errors"]]) == (
        0.5,
        2,
        [4],
    )
    page = data.with_name("report.html").read_text("utf-8")
    assert "Cut off at the limit" in page
    assert ("<script" in page, page.count("&lt;script&gt;") >= 4, page.count('src="data:image/jpeg')) == (
        False,
        True,
        2,
    )


@pytest.mark.filterwarnings("always")
def test_the_default_report_replaces_only_its_own_file(cli, package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (data := tmp_path / "data.jsonl").write_text('{"prompt": "Hi"}')
    (tmp_path / "compare.html").write_text("mine")
    for _ in range(2):
        code, out, _ = cli("compare", package("llama"), package("llama"), data, "--max-new-tokens=2", "--json")
        assert (code, json.loads(out)["b"]["cut"]) == (0, 1)
    assert sorted(path.name for path in tmp_path.glob("*.html")) == ["compare.html", "compare.kept-1.html"]
    assert (tmp_path / "compare.kept-1.html").read_text() == "mine"


def test_int4_and_pruning_diverge_from_f32(compare, package):
    exact = package("idefics3")
    small, pruned = compare(exact, package("idefics3", "int4")), compare(exact, exact, "--b", "prune=75")
    for summary in (small, pruned):
        assert summary["kl_divergence"] > 1e-3 and summary["top1_agreement"] < 1 and summary["changed"]
    assert small["b"]["size_mb"] < small["a"]["size_mb"]
    assert pruned["b"]["model"].endswith("pruning_ratio=75.0")
    assert "--colour" in compare(exact, exact, "--b", "colour=red")


def test_kl_divergence_and_top1_agreement_match_transformers(package, checkpoint, llm, tmp_path):
    (data := tmp_path / "data.jsonl").write_text('{"prompt": "The cat", "apply_chat_template": false}', "utf-8")
    kinds = [{}, {"rms_norm_eps": 0.5}]
    packages = [package("llama", **kind) for kind in kinds]
    summary = ovgenai.compare(*packages, data, precision="f32", max_new_tokens=12, progress=False).summary
    prompt = transformers.AutoTokenizer.from_pretrained(checkpoint("llama"))("The cat").input_ids
    answer = llm("llama").generate(["The cat"], max_new_tokens=12, apply_chat_template=False).token_ids[0]
    with torch.no_grad():
        models = (transformers.AutoModelForCausalLM.from_pretrained(checkpoint("llama", **kind)) for kind in kinds)
        p, q = (
            model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1) for model in models
        )
    assert summary["kl_divergence"] == pytest.approx((p.exp() * (p - q)).sum(-1).mean().item(), rel=1e-2)
    assert summary["top1_agreement"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).double().mean().item())


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("red", " The car is Red.", "It is covered"),
        ("6", "There are 6.", "6.50"),
        ("5", "Room A-5", "-5"),
        ("New York", "new  york!", "New, or York"),
        ("猫", "这是猫。", "这是狗"),
        ("+", "+", "?"),
    ],
)
def test_answer_matching(answer, right, wrong):
    assert [Question(1, "", {}, [answer]).is_right(reply) for reply in (right, wrong)] == [True, False]


def test_a_bad_line_is_named_before_any_model_is_fetched(tmp_path):
    for line, message in (
        ('{"prompt": "a", "imge": "b"}', "use image"),
        ("{", "not valid JSON"),
        ("{}", 'no "prompt", "question"'),
    ):
        (data := tmp_path / "data.jsonl").write_text(f'{{"prompt": "a"}}\n{line}', "utf-8")
        with pytest.raises(ovgenai.InputError, match=f"Line 2 of .*{message}"):
            ovgenai.compare("no/model", "no/model", data)
