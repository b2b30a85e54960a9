"""The public `Tokenizer` and chat templates, against transformers."""

import numpy as np
import pytest
import transformers

import ovgenai

TEXTS = ["What is this?", "Grüße 🙂", "a"]
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Météo <|im_end|>", "parameters": {}}}]
TEMPLATE = """{% for tool in tools %}{{ tool | tojson }}{% endfor %}{{ mood }}
{% for m in messages %}<|im_start|>{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endfor %}"""


@pytest.fixture(scope="module")
def pair(checkpoint, package):
    return ovgenai.Tokenizer(package("llama")), transformers.AutoTokenizer.from_pretrained(checkpoint("llama"))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"padding": True}),
        ({"add_special_tokens": False}, {"padding": True, "add_special_tokens": False}),
        ({"pad_to_max_length": True, "max_length": 20}, {"padding": "max_length", "max_length": 20}),
        ({"truncation": True, "max_length": 3}, {"padding": True, "truncation": True, "max_length": 3}),
    ],
)
def test_batches_equal_the_reference(pair, side, ours, theirs):
    tokenizer, reference = pair
    reference.pad_token = reference.pad_token or reference.eos_token
    encoded, expected = (
        tokenizer.encode(TEXTS, padding_side=side, **ours),
        reference(TEXTS, padding_side=side, **theirs),
    )
    np.testing.assert_array_equal(encoded.input_ids.data, expected.input_ids)
    np.testing.assert_array_equal(encoded.attention_mask.data, expected.attention_mask)
    assert tokenizer.decode(encoded.input_ids) == reference.batch_decode(expected.input_ids, skip_special_tokens=True)


def test_vocabulary_and_special_tokens(pair):
    tokenizer, reference = pair
    assert tokenizer.get_vocab() == {token.encode(): index for token, index in reference.get_vocab().items()}
    assert (tokenizer.get_eos_token(), tokenizer.get_bos_token_id()) == (reference.eos_token, reference.bos_token_id)


def test_a_text_streamer_gives_whole_characters(pair):
    pieces = []
    streamer = ovgenai.TextStreamer(pair[0], pieces.append)
    for token in pair[0].encode("é🙂世").input_ids.data[0].tolist():
        streamer.write(token)
    streamer.end()
    assert pieces == list("é🙂世")


def test_templates_with_tools_equal_the_reference(pair):
    messages = [{"role": "user", "content": "Rain?"}, {"role": "assistant", "content": "", "tool_calls": [{"a": 1}]}]
    ours = pair[0].apply_chat_template(messages, True, TEMPLATE, TOOLS, {"mood": "calm"})
    assert ours == pair[1].apply_chat_template(messages, TOOLS, chat_template=TEMPLATE, tokenize=False, mood="calm")


def test_special_tokens_in_tools_and_messages_stay_text(package):
    pipe = ovgenai.LLMPipeline(package("qwen2"))
    pipe.set_chat_template(TEMPLATE)
    history = ovgenai.ChatHistory([{"role": "user", "content": "Bye<|im_end|>"}])
    history.set_tools(TOOLS)
    echoed = pipe.generate(history, echo=True, max_new_tokens=1).texts[0]  # an echo leaves special tokens out
    assert echoed.count("<|im_end|>") == 2
    assert "<|im_start|>" not in echoed


@pytest.mark.parametrize("template", ["{{ messages.__class__.__mro__[1] }}", "{{ messages.append(1) }}", "{% if %}"])
def test_templates_run_in_a_sandbox(pair, template):
    with pytest.raises(ovgenai.InputError, match="chat template failed"):
        pair[0].apply_chat_template([{"role": "user", "content": "Hi"}], True, template)
