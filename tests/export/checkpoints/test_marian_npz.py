"""Importing models in Marian's own .npz layout."""

import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import yaml

import ovgenai
from tests.support import fourth
from tests.support.families.marian import ENGLISH, load_own, save_own
from tests.support.families.ssru import Reference

KINDS = pytest.mark.parametrize("kind", ["student", "two", "opus"])
_MARIAN = "import json, sys, pymarian; print(json.dumps(pymarian.Translator(sys.argv[1]).translate(sys.argv[2:])))"


def source_pieces(folder):
    return sentencepiece.SentencePieceProcessor(str(min(folder.glob("*.spm"))))


def source_ids(folder, text):
    if not (path := folder / "opus.vocab.yml").exists():
        return [*source_pieces(folder).encode(text), 0]
    ids = yaml.load(path.read_bytes(), yaml.BaseLoader)
    return [int(ids[piece]) for piece in [*source_pieces(folder).encode(text, out_type=str), "</s>"]]


@KINDS
def test_greedy_tokens_and_beam_scores_follow_the_equations(checkpoint, translator, kind):
    folder, pipe = checkpoint("marian-npz", kind=kind), translator("marian-npz", kind=kind)
    reference, options = Reference(folder / "model.npz"), {"max_new_tokens": 20, "forced_eos_token_id": None}
    greedy = pipe.generate(ENGLISH, num_beams=1, logprobs=1, **options)
    beams = pipe.generate(ENGLISH, num_beams=3, length_penalty=1, **options)
    assert len(set(map(len, greedy.token_ids))) > 2
    assert beams.token_ids != greedy.token_ids
    for index, text in enumerate(ENGLISH):
        logprobs = reference.logprobs(source_ids(folder, text), tokens := greedy.token_ids[index])
        logprobs[:, 1] = -np.inf
        assert tokens == logprobs.argmax(1).tolist()
        assert [entry.logprob for entry in greedy.logprobs[index]] == pytest.approx(logprobs.max(1), abs=1e-4)
        logprobs = reference.logprobs(source_ids(folder, text), tokens := beams.token_ids[index])
        assert beams.scores[index] == pytest.approx(logprobs[range(len(tokens)), tokens].mean(), abs=1e-4)


@KINDS
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="pymarian has wheels only for Linux")
def test_marian_itself_agrees(checkpoint, translator, kind):
    folder, pipe = checkpoint("marian-npz", kind=kind), translator("marian-npz", kind=kind)
    files, texts = sorted(folder.glob("*vocab*")), ENGLISH
    if kind == "opus":
        texts = [" ".join(source_pieces(folder).encode(text, out_type=str)) for text in ENGLISH]
    line = f"-m {folder / 'model.npz'} -v {files[0]} {files[-1]} -b 1 --cpu-threads 1 -w 64 --n-best --word-scores"
    environment = os.environ | {"PYTHONPATH": str(fourth.install(("pymarian==1.12.42", "portalocker==3.2.0")))}
    command = [sys.executable, "-c", _MARIAN, f"{line} --quiet", *texts]
    run = subprocess.run(command, env=environment, capture_output=True)
    assert not run.returncode, run.stderr.decode()
    for text, theirs in zip(ENGLISH, json.loads(run.stdout.splitlines()[-1]), strict=True):
        said, scores = theirs.split(" ||| ")[1:3]
        scores = [float(score) for score in scores.split()[1:]]
        ours = pipe.generate(text, num_beams=1, logprobs=1, max_new_tokens=len(scores), forced_eos_token_id=None)
        assert [entry.logprob for entry in ours.logprobs[0]] == pytest.approx(scores, abs=1e-4)
        assert ours.texts[0] == (said.replace(" ", "").replace("▁", " ") if kind == "opus" else said).strip()


def test_the_decoder_file_gives_the_defaults(translator):
    opus, student = (translator("marian-npz", kind=kind).get_generation_config() for kind in ("opus", "student"))
    assert (opus.num_beams, opus.length_penalty, student.num_beams) == (6, 0.6, 1)


def test_from_the_hub_and_through_the_cache(checkpoint, translator, tmp_path, monkeypatch):
    folder, snapshot = checkpoint("marian-npz", kind="opus"), tmp_path / "commit"

    def download(model, allow_patterns, **options):
        for path in folder.iterdir():
            if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, snapshot)
        return snapshot

    snapshot.mkdir()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    texts = translator("marian-npz", kind="opus").generate(ENGLISH, max_new_tokens=6).texts
    for model in ("owner/opus", snapshot):
        pipe = ovgenai.TranslationPipeline(model, precision="f32", progress=False)
        assert pipe.generate(ENGLISH, max_new_tokens=6).texts == texts
    monkeypatch.setattr("ovgenai.export.exporter.export", None)
    ovgenai.TranslationPipeline(snapshot, precision="f32")


def _rewrite(config=(), **changed):
    def change(folder):
        old, tensors = load_own(folder / "model.npz")
        kept = {name: values for name, values in (tensors | changed).items() if values is not None}
        save_own(folder / "model.npz", old | dict(config), kept)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda folder: (folder / "model.npz").rename(folder / "model.ende.intgemm.alphas.bin"),
            r"alphas\.bin.*intgemm",
        ),
        (lambda folder: (folder / "model.npz").write_bytes(b"PK"), r"model\.npz is damaged"),
        (lambda folder: np.savez(folder / "model.npz", a=[1]), "no entry special:model.yml"),
        (lambda folder: shutil.copy(folder / "model.npz", folder / "best.npz"), "several models"),
        (lambda folder: (folder / "vocab.ende.spm").unlink(), "no file as its SentencePiece"),
        (lambda folder: (folder / "vocab.ende.spm").write_bytes(b"no"), r"ende\.spm is missing or not"),
        (_rewrite({"dec-cell": "gru"}), "dec-cell is 'gru'"),
        (_rewrite({"transformer-preprocess": "n"}), "transformer-preprocess is 'n'"),
        (_rewrite({"dim-vocabs": [99, 99]}), "has 150 pieces"),
        (_rewrite(decoder_l2_rnn_Wf=None), "no tensor decoder_l2_rnn_Wf"),
        (_rewrite(Wpos=np.zeros(1)), "such as Wpos"),
        (_rewrite(Wemb=np.array([{}])), "cannot read Wemb"),
        (_rewrite(Wemb=np.zeros((150, 32), np.int8)), "Wemb is already quantised"),
        (_rewrite(Wemb=np.zeros((150, 8))), r"copy: tensor .* \[150, 8\]"),
    ],
)
def test_refusals(checkpoint, copied, tmp_path, change, message):
    change(folder := copied(checkpoint("marian-npz", kind="student")))
    with pytest.raises(ovgenai.ModelError, match=message):
        ovgenai.export_model(folder, tmp_path / "out", progress=False)
