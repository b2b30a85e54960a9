"""Stop conditions, penalties, logprobs, parallel sampling and beam search, against transformers."""

import numpy as np
import pytest
import torch

import ovgenai
from ovgenai import GenerationFinishReason as Reason
from tests.support import reference
from tests.support.awkward import picture

PROMPT = "What is this?"


@pytest.fixture(scope="module")
def theirs(checkpoint):
    """`theirs(**options)`: transformers' output, and its new tokens for each sequence."""
    model, tokenizer = reference.load(checkpoint("llama"))
    ids = torch.tensor([reference.greedy(checkpoint("llama"), PROMPT, max_new_tokens=1).prompt_ids])

    def generate(**options):
        wanted = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True, "pad_token_id": -1}
        output = model.generate(ids, attention_mask=torch.ones_like(ids), tokenizer=tokenizer, **wanted | options)
        return output, [[token for token in row if token != -1] for row in output.sequences[:, ids.shape[1] :].tolist()]

    return generate


@pytest.fixture(scope="module")
def ours(llm):
    return lambda **options: llm("llama").generate([PROMPT], **{"max_new_tokens": 24} | options)


@pytest.mark.parametrize(
    "options", [{"repetition_penalty": 1.8}, {"no_repeat_ngram_size": 1}, {"no_repeat_ngram_size": 2}]
)
def test_penalties(ours, theirs, options):
    assert ours(max_new_tokens=150, **options).token_ids == theirs(max_new_tokens=150, **options)[1]
    assert ours(max_new_tokens=150, **options).token_ids != ours(max_new_tokens=150).token_ids


@pytest.mark.parametrize("options", [{"presence_penalty": 2}, {"frequency_penalty": 1.5}])
def test_presence_and_frequency_penalties_count_only_generated_tokens(ours, theirs, options):
    start = ours().usage.prompt_tokens

    def penalise(ids, scores):
        counts = torch.bincount(ids[0, start:], minlength=scores.shape[1])
        return scores - options.get("presence_penalty", 0) * (counts > 0) - options.get("frequency_penalty", 0) * counts

    tokens = ours(max_new_tokens=60, **options).token_ids
    assert tokens == theirs(max_new_tokens=60, logits_processor=[penalise])[1] != ours(max_new_tokens=60).token_ids


def test_lengths_and_stop_tokens(ours, theirs):
    free = ours()
    stop = free.token_ids[0][3]
    stopped = ours(stop_token_ids={stop})
    assert (stopped.token_ids, stopped.finish_reasons) == ([free.token_ids[0][:4]], [Reason.STOP])
    assert ours(stop_token_ids={stop}, ignore_eos=True).token_ids == free.token_ids
    late = theirs(max_new_tokens=24, min_new_tokens=6, eos_token_id=[stop])[1]
    assert ours(stop_token_ids={stop}, min_new_tokens=6).token_ids == late
    short = ours(max_new_tokens=ovgenai.GenerationConfig().max_new_tokens, max_length=free.usage.prompt_tokens + 5)
    assert (short.token_ids, short.finish_reasons) == ([free.token_ids[0][:5]], [Reason.LENGTH])


def test_an_answer_without_a_limit_ends_with_the_context(llm):
    result = llm("llama").generate(llm("llama").get_tokenizer().encode("\x01" * 4090), ignore_eos=True)
    assert result.usage.prompt_tokens + result.usage.completion_tokens == 4096


def test_a_stop_string_is_cut_out_and_never_streamed(ours):
    text = ours().texts[0]
    for start in range(2, len(text) - 4, 3):
        stop, pieces = text[start : start + 4], []
        result = ours(stop_strings={stop, "never said"}, streamer=pieces.append)
        assert result.texts[0] == "".join(pieces) == text[: text.index(stop)]
        assert result.finish_reasons == [Reason.STOP]
        assert ours(stop_strings={stop}, include_stop_str_in_output=True).texts[0] == text[: text.index(stop) + 4]


def test_logprobs(ours, theirs):
    result, (output, [tokens]) = ours(logprobs=3), theirs(max_new_tokens=24)
    expected = torch.cat(output.logits).log_softmax(-1)
    np.testing.assert_allclose([step.logprob for step in result.logprobs[0]], expected.max(1).values, atol=1e-3)
    assert [list(step.top) for step in result.logprobs[0]] == expected.topk(3).indices.tolist()
    assert result.scores[0] == pytest.approx(expected.max(1).values.sum().item(), abs=1e-2)
    assert [step.token for step in result.logprobs[0]] == tokens


def test_parallel_sampling_forks_the_kv_cache(checkpoint, ours):
    stops = set(range(0, 300, 9))  # so that they end at different times
    result = ours(do_sample=True, num_return_sequences=5, logprobs=1, stop_token_ids=stops)
    assert len({len(tokens) for tokens in result.token_ids}) > 2
    prompt = reference.greedy(checkpoint("llama"), PROMPT, max_new_tokens=1).prompt_ids
    for tokens, score in zip(result.token_ids, result.scores, strict=True):
        logits = reference.load(checkpoint("llama"))[0](torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        assert score == pytest.approx(logits.log_softmax(-1)[range(len(tokens)), tokens].sum().item(), abs=1e-2)


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
@pytest.mark.parametrize(("criteria", "early"), [("HEURISTIC", False), ("EARLY", True), ("NEVER", "never")])
def test_beam_search(ours, theirs, length_penalty, criteria, early):
    stops = list(range(0, 300, 12))
    shared = {"max_new_tokens": 14, "num_beams": 4, "num_return_sequences": 3, "length_penalty": length_penalty}
    result = ours(
        **shared, eos_token_id=stops[0], stop_token_ids=set(stops), stop_criteria=ovgenai.StopCriteria[criteria]
    )
    output, tokens = theirs(**shared, eos_token_id=stops, early_stopping=early)
    assert result.token_ids == tokens
    np.testing.assert_allclose(result.scores, output.sequences_scores, atol=1e-3)


def test_beam_search_with_a_picture(checkpoint, vlm):
    model, processor = reference.load(checkpoint("qwen2_vl"))
    inputs = reference._inputs(processor, PROMPT, [picture(90, 60)], {})
    expected = model.generate(**inputs, num_beams=3, max_new_tokens=8)[0, -8:].tolist()
    assert vlm("qwen2_vl").generate(PROMPT, picture(90, 60), num_beams=3, max_new_tokens=8).token_ids == [expected]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_return_sequences": 2}, "Greedy decoding has one answer"),
        ({"num_beams": 2, "do_sample": True}, "does not sample"),
        ({"num_beams": 2, "streamer": print}, "single answer can be streamed"),
        ({"num_beams": 4, "num_beam_groups": 2}, "diversity_penalty"),
        ({"num_beams": 10**6}, "at most 256"),
        ({"stop_strings": "END"}, "use a set"),
        ({"tree_depth": 2}, "tree_depth is not implemented"),
    ],
)
def test_conflicting_options_are_refused(ours, options, cause):
    with pytest.raises(ovgenai.InputError, match=cause):
        ours(**options)
