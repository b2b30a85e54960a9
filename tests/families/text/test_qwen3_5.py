"""Qwen3.5's hybrid backbone (Gated DeltaNet and attention) against transformers 5."""

from types import SimpleNamespace

import numpy as np
import openvino as ov
import pytest
import torch

import ovgenai
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.families.text.qwen3_5 import Qwen35, Qwen35Backbone
from ovgenai.graphs.delta_rule import CHUNK
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings
from tests.support import layouts
from tests.support.families import qwen3_5, scorers

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
TEXT = np.random.default_rng(0).integers(0, 250, 600).tolist()
WHOLE = [TEXT[: 4 * CHUNK + 9], TEXT[300 : 300 + CHUNK], [7] * (2 * CHUNK + 1), TEXT[400:401]]
PREFIX = TEXT[: CHUNK + 6]
BRANCHES = [TEXT[400 : 403 + CHUNK], TEXT[500:502], TEXT[520:540]]
STATE = "I was charged twice for one order, and nobody has answered my three letters about it. " * 3
QUESTIONS = {
    "team": ("Who handles it?", ["billing", "tech", "the legal department"]),
    "mood": ("How upset is the writer of this ticket?", ["calm", "furious"]),
    "next": ("And now?", ["refund", "wait", "call", "close"]),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("kev"), scorers.vocabulary()
    base = qwen3_5.write_base(tmp_path_factory.mktemp("qwen3_5"), tokenizer)
    rows = WHOLE + [PREFIX + branch for branch in BRANCHES]
    asked, ends = zip(*(scorers.kev_row(tokenizer, STATE, *question) for question in QUESTIONS.values()), strict=True)
    plain, tuned = qwen3_5.tune_and_run(base, folder, rows, asked)
    head = torch.load(scorers.write_kev_head(folder, base) / "head.pt")
    chances = [scorers.pointed(*pair, head) for pair in zip(tuned, ends, strict=True)]
    return SimpleNamespace(
        base=base, kev=folder, states=dict(zip(map(tuple, rows), plain, strict=True)), chances=chances
    )


def backbone(folder):
    tensors, config = Checkpoint(folder), Settings.read(folder / "config.json").section("text_config")
    graph = Qwen35Backbone(config).backbone(Weights(tensors, WeightFormat("f32")))
    tensors.check_all_read(r"^(model\.visual|mtp)\.")
    return graph


@pytest.fixture(scope="module")
def compiled(tiny):
    return ov.Core().compile_model(backbone(tiny.base), "CPU", EXACT)


def check(tiny, request, rows, prefix=()):
    """Feed right-padded rows, each of which goes on from the one sequence that the request holds, if any."""
    longest = max(map(len, rows))
    inputs = {
        "input_ids": [row + [0] * (longest - len(row)) for row in rows],
        "attention_mask": [[1] * (len(prefix) + len(row)) + [0] * (longest - len(row)) for row in rows],
        "position_ids": [range(len(prefix), len(prefix) + longest)] * len(rows),
        "beam_idx": [0] * len(rows) if prefix else range(len(rows)),
    }
    states = request.infer({name: np.array(value) for name, value in inputs.items()})["last_hidden_state"]
    for row, ours in zip(rows, states, strict=True):
        whole = (*prefix, *row)
        expected = next(state for key, state in tiny.states.items() if key[: len(whole)] == whole)
        np.testing.assert_allclose(ours[: len(row)], expected[len(prefix) : len(whole)], atol=2e-4)


def test_padded_rows_of_any_length_on_one_request(tiny, compiled):
    request = compiled.create_infer_request()
    for rows in (WHOLE, WHOLE[3:], WHOLE[1:2], WHOLE[2:], WHOLE[:1]):
        request.reset_state()
        check(tiny, request, rows)


@pytest.mark.parametrize("cut", [len(PREFIX), 2])
def test_branches_continue_from_a_copied_recurrent_state(tiny, compiled, cut):
    first, second = compiled.create_infer_request(), compiled.create_infer_request()
    check(tiny, first, [PREFIX[:cut]])
    saved = {state.name: state.state.data.copy() for state in first.query_state()}
    for branches in (BRANCHES, BRANCHES[1:]):
        for state in second.query_state():
            state.state = ov.Tensor(saved[state.name])
        check(tiny, second, [PREFIX[cut:] + branch for branch in branches], PREFIX[:cut])


@pytest.mark.parametrize("body", ["", "model."])
def test_the_text_models_own_tensor_names(tiny, copied, body):
    folder = copied(tiny.base)
    layouts.rename_tensors(folder, lambda name: name.replace("model.language_model.", body))
    assert len(backbone(folder).get_sinks()) == 6


@pytest.mark.parametrize(
    "change",
    [
        {"attn_output_gate": False},
        {"hidden_act": "gelu"},
        {"layer_types": ["sliding_attention"] * 3},
        {"layer_types": ["full_attention"]},
        {"linear_num_key_heads": 4},
    ],
)
def test_unsupported_settings_are_named(change):
    with pytest.raises(ovgenai.Error, match=f"config.json: {next(iter(change))} "):
        Qwen35(Settings(qwen3_5.TEXT_CONFIG | change, "config.json"))


def test_kev_gives_the_probabilities_of_peft_and_torch(tiny, tmp_path):
    ovgenai.export_model(tiny.kev, tmp_path / "package", weights="f32", progress=False)
    session = ovgenai.DecisionSession(tmp_path / "package", "CPU", precision="f32")
    questions = {
        name: {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(options)}
        for name, (instructions, options) in QUESTIONS.items()
    }
    for _ in ("computed", "cached"):
        answers = session.run({"state": STATE, "questions": questions})["answers"]
        for name, expected in zip(QUESTIONS, tiny.chances, strict=True):
            assert list(answers[name]["probabilities"].values()) == pytest.approx(expected, abs=2e-4)
