"""The examples of the docs and the notebooks run. Tiny checkpoints stand in, as folders named like the models."""

import json
import re
import shlex
import shutil
import sys
from io import StringIO
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import ovgenai
from ovgenai.cli import build_parser
from ovgenai.export.checkpoints.source import find_source
from tests.support import clips, layouts, lora
from tests.support.awkward import picture
from tests.support.families import scorers
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STAND_INS = {
    "HuggingFaceTB/SmolVLM-256M-Instruct": "idefics3",
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct": "smolvlm",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "ibm-granite/granite-docling-258M": "docling",
    "openai/whisper-base": "whisper",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "bert",
    "Helsinki-NLP/opus-mt-en-de": "marian",
    "Qwen/Qwen3-TTS-12Hz-0.6B-Base": "qwen3_tts",
    "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice": "qwen3_tts-custom",
    "microsoft/Phi-4-multimodal-instruct": "phi4_multimodal",
    "google/siglip2-base-patch16-224": "siglip",
    "./student": "marian-npz",
    "MODEL": "idefics3",
    "BASE": "llama",
    "my-fine-tune": "llama",
}
NEVER_STOP = ("idefics3", "smolvlm", "llama", "docling", "qwen3_tts")
"""With random weights, these run to their limit of tokens."""
ONLY_PARSED = re.compile(
    r"[GN]PU|ovgenai (serve|bundle|rm)|://|DocumentConverter|--ray|--calibrate|smolvlm-ov|pythia|ROMANCE"
)
"""They need a device or a server, delete what other tests share, or take long and have tests of their own."""
SOURCE_FOLDERS = {"benchmarks", "deploy", "docs", "export", "graphs", "notebooks", "ovgenai", "samples", "tests"}
NOT_IN_THE_TREE = {
    "model/",
    "wheels/",
    "licences/",
    "install.py",
    "vit/",
    "vision-lora/",
    "speech-lora/",
    "parsed/",
    "report_figures/",
    "report_tables/",
}
"""The docs name these as parts of a bundle, of a checkpoint or of a result."""
SKIP_TOKENIZER_GRAPHS = """
import functools, ovgenai.export.exporter as exporter
exporter.converting_tokenizer = functools.partial(exporter.copying_tokenizer, ("tokenizer.json",))
"""


def stand_in(text, folder, checkpoint):
    for name in (name for name in STAND_INS if name in text):
        shutil.copytree(checkpoint(STAND_INS[name]), folder / name)
        settings = folder / name / "generation_config.json"
        if STAND_INS[name].startswith(NEVER_STOP):
            settings.write_text(json.dumps(json.loads(settings.read_bytes()) | {"max_new_tokens": 64}), "utf-8")
    if "all-MiniLM" in text:
        (embedder := folder / "sentence-transformers/all-MiniLM-L6-v2").mkdir(parents=True)
        scorers.roberta(embedder)


def use_real_weights_with_one_tile(name):
    shutil.rmtree(name)
    shutil.copytree(find_source(name).folder, name)
    with layouts.edited_json(Path(name, "preprocessor_config.json")) as processor:
        processor["size"] = processor["max_image_size"]


def end_answers_early(name):
    """Make every fourth ordinary token an end token, so that random weights finish."""
    with layouts.edited_json(Path(name, "generation_config.json")) as settings:
        settings["eos_token_id"] = [settings["eos_token_id"], *range(0, 400, 4)]


def lay_out(text, checkpoint):
    """The files that the examples name, in the working folder."""
    stand_in(text, Path(), checkpoint)
    shutil.copytree(ROOT / "samples", "samples")
    for folder in ("photos", "scans"):
        Path(folder).mkdir()
    for name in ("a.jpg", "b.jpg", "chart.png", "photos/a.jpg", "scans/a.png"):
        Image.fromarray(picture(90, 60)).save(name)
    Image.open("a.jpg").save("invoice.pdf", save_all=True, append_images=[Image.open("b.jpg")])
    clips.write(Path("clip.mp4"), clips.moving(12))
    for name in ("question.wav", "me.mp3"):
        shutil.copyfile("samples/question.wav", name)
    shutil.copyfile("a.jpg", "coffee.jpg")
    for name, mark in (("schema.json", '{"type"'), ("requests.jsonl", '{"id": "a1", "prompt"')):
        Path(name).write_text(next((line for line in text.splitlines() if line.startswith(mark)), ""), "utf-8")
    for name in re.findall(r"\b(?:my|legal|terse)-lora", text):
        if not Path(name).exists():
            lora.tune(checkpoint("llama"), Path(name))


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text("utf-8")], ids=lambda p: p.stem)
@pytest.mark.slow
def test_examples(page, checkpoint, cli, tmp_path, monkeypatch):
    code = "".join(re.findall(r"```.*?```", page.read_text("utf-8"), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ovgenai.cli.flags.DEFAULT_NEW_TOKENS", 64)
    monkeypatch.setattr(sys, "stdin", StringIO())
    lay_out(code, checkpoint)
    if page.stem == "extracting":  # random weights write no usable number
        use_real_weights_with_one_tile("HuggingFaceTB/SmolVLM-256M-Instruct")
    if page.stem == "documents":  # a scan that is cut short fails the command
        end_answers_early("ibm-granite/granite-docling-258M")
    names = {"ovgenai": ovgenai}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", code, re.DOTALL):
        if language == "python":
            compiled = compile(block, page.name, "exec")
            if not ONLY_PARSED.search(block):
                exec(compiled, names)
        for command in re.findall(r"(?:^|bin/)(ovgenai .*)", block, re.MULTILINE) if language == "sh" else ():
            _, *words = shlex.split(command.partition(" < ")[0], comments=True)
            assert build_parser().parse_args(words).command
            if not ONLY_PARSED.search(command):
                status, _, error = cli(*words)
                assert status == 0, f"{command}: {error}"


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"


def test_named_modules_and_folders_exist():
    """A path may start at any folder. Of the code blocks, only the diagrams count."""
    tops = [ROOT / name for name in SOURCE_FOLDERS]
    paths = [*tops, *(path for top in tops for path in top.rglob("*"))]
    known = [f"/{path.relative_to(ROOT).as_posix()}{'/' * path.is_dir()}" for path in paths]
    missing = []
    for page in [*PAGES, *ROOT.glob("*/README.md")]:
        spans = re.findall(r"```(\w*)\n(.*?)```|`([^`]+)`", page.read_text("utf-8"), re.DOTALL)
        text = " ".join(block if language == "text" else inline for language, block, inline in spans)
        for name in set(re.findall(r"(?<![^\s(])\w[\w/-]*(?:\.py|/)(?![^\s,;:)])", text)) - NOT_IN_THE_TREE:
            if not any(path.endswith(f"/{name.replace('/NAME.py', '/')}") for path in known):
                missing.append(f"{page.name}: {name}")
    assert not missing


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_notebook(path, checkpoint, tmp_path):
    notebook, folder = nbformat.read(path, as_version=4), tmp_path / "notebooks"
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs before committing."
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    stand_in(
        " ".join(re.findall(r'"([\w-]+/[\w.-]+)"', "".join(cell.source for cell in notebook.cells))), folder, checkpoint
    )
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SKIP_TOKENIZER_GRAPHS))
    nbclient.execute(notebook, cwd=folder, timeout=300)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("Dropdown" in data.get("text/plain", "") for data in shown)
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in shown)


def test_results_display_their_text_as_text(vlm, package):
    markup, pipe = "<b>&", vlm("idefics3")
    result = pipe.generate("What?", picture(90, 60), choices=[markup, f"{markup}!"], pruning_ratio=50)
    heard = ovgenai.WhisperPipeline(package("whisper")).generate(np.zeros(800, np.float32))
    heard.texts = [markup]
    for shown in (result, next(pipe.watch([picture(90, 60)], "What?", choices=[markup, f"{markup}!"])), heard):
        assert ("<b>" in shown._repr_html_(), "&lt;b&gt;&amp;" in shown._repr_html_()) == (False, True)
    assert result._repr_html_().count("<img") == 1
