"""MarianMT equals transformers, and takes text of any length."""

import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
import transformers as tf

import ovgenai
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.request.results import GenerationFinishReason as Reason
from tests.support.families.marian import ENGLISH

FORMS = pytest.mark.parametrize("form", [{}, {"separate": True}], ids=["shared", "separate"])


@cache
def reference(folder):
    model = tf.MarianMTModel.from_pretrained(folder)
    model.config.vocab_size = model.config.decoder_vocab_size  # its beam search takes the one for the other
    return tf.MarianTokenizer.from_pretrained(folder), model


def expected(folder, texts, **options):
    tokenizer, model = reference(folder)
    inputs = tokenizer(texts, return_tensors="pt", padding=True)
    found = model.generate(**inputs, return_dict_in_generate=True, output_scores=True, **options)
    rows = [row[1:] for row in found.sequences.tolist()]
    tokens = [row[: row.index(0) + 1] if 0 in row else row for row in rows]
    return tokens, tokenizer.batch_decode(tokens, skip_special_tokens=True), found.get("sequences_scores")


def was_cut(folder, text, tokens):
    """At the limit, unless the model would have ended there by itself."""
    tokenizer, model = reference(folder)
    said = torch.tensor([[model.config.decoder_start_token_id, *tokens[:-1]]])
    logits = model(**tokenizer(text, return_tensors="pt"), decoder_input_ids=said).logits
    return len(tokens) == 23 and logits[0, -1, :-1].argmax() != 0  # the last token is the padding


@FORMS
@pytest.mark.parametrize("options", [{"num_beams": 1}, {}], ids=["greedy", "beams"])
def test_a_ragged_batch_and_each_text_alone_equal_transformers(checkpoint, translator, form, options):
    pipe, (tokens, texts, scores) = (
        translator("marian", **form),
        expected(checkpoint("marian", **form), ENGLISH, **options),
    )
    result = pipe.generate(ENGLISH, **options)
    assert len(set(map(len, tokens))) > 3
    assert (result.token_ids, result.texts) == (tokens, texts)
    assert result.scores == pytest.approx([0] * len(ENGLISH) if options else scores.tolist(), abs=1e-4)
    were_cut = [was_cut(checkpoint("marian", **form), *each) for each in zip(ENGLISH, tokens, strict=True)]
    assert result.finish_reasons == [Reason.LENGTH if cut else Reason.STOP for cut in were_cut]
    assert result.usage.completion_tokens == sum(map(len, tokens))
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda text: pipe.generate(text, **options).token_ids[0], ENGLISH)) == tokens


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 5},
        {"renormalize_logits": False, "length_penalty": 2.0},
        {"forced_eos_token_id": None, "max_length": 8},
        {"no_repeat_ngram_size": 2, "min_new_tokens": 10},
        {"num_beams": 1, "max_new_tokens": 64, "min_new_tokens": 64},
    ],
    ids=str,
)
def test_options_equal_transformers(checkpoint, translator, options):
    tokens = expected(checkpoint("marian"), ENGLISH, **options)[0]
    assert translator("marian").generate(ENGLISH, **options).token_ids == tokens


def test_a_bad_word_of_several_tokens(checkpoint, translator):
    pipe = translator("marian")
    plain = pipe.generate(ENGLISH[0]).token_ids
    words = [*pipe.get_generation_config().bad_words_ids, plain[0][1:3], [0]]
    tokens = expected(checkpoint("marian"), ENGLISH[:1], bad_words_ids=words)[0]
    assert plain != pipe.generate(ENGLISH[0], bad_words_ids=words).token_ids == tokens


def test_a_plain_config_keeps_the_bad_words(translator):
    pipe = translator("marian")
    result = pipe.generate(ENGLISH, ovgenai.GenerationConfig(max_new_tokens=9))
    assert result.token_ids == pipe.generate(ENGLISH, num_beams=1, max_new_tokens=9).token_ids


def test_a_batch_takes_one_decoder_pass_a_step(translator, monkeypatch):
    rows, infer = [], InferRequestPool.infer
    pipe = translator("marian")

    def counted(pool, request, inputs):
        rows.append(len(inputs["input_ids"]))
        return infer(pool, request, inputs)

    monkeypatch.setattr(InferRequestPool, "infer", counted)
    lengths = [len(row) for row in pipe.generate(ENGLISH, num_beams=1).token_ids]
    assert rows == [len(ENGLISH), *(sum(length > step for length in lengths) for step in range(max(lengths)))]


def test_long_text_keeps_its_layout_and_its_tag(checkpoint, translator):
    pipe = translator("marian")
    tokens, (a, b, c, d), _ = expected(checkpoint("marian"), [f">>nl<< {text}" for text in ENGLISH[:4]])
    text = "{} {}\r\n\n  {}  {}\n".format(*ENGLISH)
    for result in (pipe.generate(f">>nl<< {text}"), pipe.generate(text, language="nl")):
        assert result.texts == [f"{a} {b}\r\n\n  {c}  {d}\n"]
        assert result.token_ids == [[token for row in tokens for token in row]]
    lines = [">>de<< Why?", ">>nl<< Why?"]
    assert pipe.generate("\n".join(lines)).texts == ["\n".join(expected(checkpoint("marian"), lines)[1])]
    whole = " ".join(ENGLISH[:2])
    assert pipe.generate(whole, split_sentences=False).token_ids == expected(checkpoint("marian"), [whole])[0]


def test_many_batches_and_a_sentence_beyond_the_positions(translator):
    pipe = translator("marian")
    assert pipe.generate(ENGLISH * 5).texts == pipe.generate(ENGLISH).texts * 5
    each = pipe.generate("cat", max_new_tokens=1).usage.prompt_tokens - 1
    usage = pipe.generate("cat " * 300, max_new_tokens=1).usage
    assert usage.prompt_tokens == 300 * each + usage.completion_tokens  # each part has one end token, in and out


def test_a_long_sentence_whose_translation_fills_the_decoder_is_divided(translator):
    pipe = translator("marian")
    positions = pipe._model.decoder_config.context_length
    each = pipe.generate("cat", max_new_tokens=1).usage.prompt_tokens - 1
    words = 2 * (positions // 5 // each)
    endless = {"num_beams": 1, "max_length": positions, "min_new_tokens": positions - 1}
    [half] = pipe.generate("cat " * (words // 2), **endless).token_ids
    assert pipe.generate("cat " * words, **endless).token_ids == [half + half]


def test_special_tokens_in_user_text_stay_text(checkpoint, translator):
    vocabulary, (tokenizer, _) = translator("marian")._model.vocabulary, reference(checkpoint("marian"))
    controls = set(tokenizer.convert_tokens_to_ids(["</s>", "<pad>", ">>de<<"]))
    assert not controls & set(vocabulary.encode("a </s> <pad> >>de<< b</s>"))
    assert vocabulary.encode("Grüße 你好, cat") == tokenizer("Grüße 你好, cat").input_ids[:-1]


def test_empty_and_cancelled(translator):
    pipe = translator("marian")
    result = pipe.generate(["", " \n", ">>de<<", "\u200b"])
    assert (result.texts, result.token_ids) == (["", " \n", "", ""], [[]] * 4)
    assert result.finish_reasons == [Reason.STOP] * 4
    assert pipe.generate([]).texts == []
    (cancel := threading.Event()).set()
    assert pipe.generate("Why?", cancel=cancel).finish_reasons == [Reason.NONE]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"Why?", {}, "is a bytes"),
        ("a\udcff", {}, "character 1"),
        (">>fr<< Why?", {}, "no language 'fr'.*de, nl"),
        ("Why?", {"language": "fr"}, "no language 'fr'"),
        ("Why?", {"bad_words_ids": [3]}, "list of lists"),
        ("Why?", {"forced_eos_token_id": 9999}, "forced_eos_token_id has the token 9999"),
        ("Why?", {"num_return_sequences": 2}, "Translation takes no num_return_sequences"),
        ("Why?", {"stop_strings": {"a"}}, "stop_strings"),
        ("Why?", {"beams": 2}, "num_beams"),
    ],
)
def test_bad_requests(translator, text, options, message):
    with pytest.raises(ovgenai.InputError, match=message):
        translator("marian").generate(text, **options)


def test_an_ignored_option_is_warned_of_at_the_callers_line(translator):
    pipe = translator("marian")
    with pytest.warns(UserWarning, match="Translation ignores crop") as caught:
        assert pipe.generate("Why?", crop=(0, 0, 9, 9)).token_ids == pipe.generate("Why?").token_ids
    assert [each.filename for each in caught] == [__file__]


def test_asking_for_paged_attention_is_warned_of(package):
    with pytest.warns(UserWarning, match="overruled. TranslationPipeline has no paged attention"):
        ovgenai.TranslationPipeline(package("marian"), ATTENTION_BACKEND="PA")


def test_a_missing_tokenizer_file_is_named(checkpoint, copied, tmp_path):
    ((folder := copied(checkpoint("marian"))) / "target.spm").unlink()
    with pytest.raises(ovgenai.ModelError, match=r"has no target\.spm"):
        ovgenai.export_model(folder, tmp_path / "out", progress=False)


def test_the_command(package, translator, cli, monkeypatch, tmp_path):
    text, command = f"{ENGLISH[0]}\n\n{ENGLISH[2]}\n", ("translate", package("marian"), "--precision", "f32")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"\ufeff{text}"))
    assert cli(*command, "-", "--language", "de", "-o", tmp_path / "out.txt")[:2] == (0, "")
    assert (tmp_path / "out.txt").read_bytes().decode() == translator("marian").generate(text, language="de").texts[0]
    code, out, err = cli(*command, ENGLISH[0], "--beams", 1, "--max-new-tokens", 4, "--json")
    cut = translator("marian").generate(ENGLISH[0], num_beams=1, max_new_tokens=4)
    assert (code, json.loads(out)["token_ids"], json.loads(out)["finish_reason"]) == (0, cut.token_ids[0], "length")
    assert "token limit" in err
