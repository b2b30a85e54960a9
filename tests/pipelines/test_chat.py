"""Multi-turn chat equals a fresh run, and prefix caching computes only what is new."""

import base64
import io

import pytest

import ovgenai
from tests.support import reference
from tests.support.awkward import encode, picture
from tests.support.paths import PHOTO

A, B = picture(120, 90), 255 - picture(60, 100)
TURNS = [("What is this?", [A]), ("Say more.", []), ("And this one?", [B])]
SHORT = {"max_new_tokens": 6, "detail": "reference"}


def user(text, images=()):
    return {"role": "user", "content": [*({"type": "image"} for _ in images), {"type": "text", "text": text}]}


def assistant(text):
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


def with_start_chat(pipe):
    pipe.start_chat()
    yield from (pipe.generate(text, images=images, **SHORT) for text, images in TURNS)
    pipe.finish_chat()


def with_history(pipe):
    history = ovgenai.ChatHistory()
    for text, images in TURNS:
        history.append({"role": "user", "content": text})
        frames = [image.copy() for image in images]
        yield (result := pipe.generate(history, images=frames, **SHORT))
        history.append({"role": "assistant", "content": result.texts[0]})
        for frame in frames:  # a camera reuses its buffer
            frame.fill(0)


def with_data_urls(pipe):
    messages = []
    for text, images in TURNS:
        urls = [f"data:image/png;base64,{base64.b64encode(encode(image)).decode()}" for image in images]
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        messages.append({"role": "user", "content": [*parts, {"type": "text", "text": text}]})
        yield (result := pipe.generate(messages, **SHORT))
        messages.append({"role": "assistant", "content": result.texts[0]})


def with_placeholders(pipe):
    messages, seen = [], []
    for text, images in TURNS:
        messages, seen = [*messages, user(text, images)], seen + images
        yield (result := pipe.generate(messages, images=seen, **SHORT))
        messages.append(assistant(result.texts[0]))


@pytest.mark.parametrize("name", ["idefics3-mistral", "qwen2_5_vl"])
@pytest.mark.parametrize("chat", [with_start_chat, with_history, with_data_urls, with_placeholders])
@pytest.mark.parametrize("backend", ["PA", "SDPA"])
def test_three_turns_with_pictures(checkpoint, vlm, name, chat, backend):
    messages, seen, computed = [], [], 0
    for result, (text, images) in zip(chat(vlm(name, ATTENTION_BACKEND=backend)), TURNS, strict=True):
        messages, seen = [*messages, user(text, images)], seen + images
        fresh = reference.greedy(checkpoint(name), messages, seen, 6)
        reference.assert_same_tokens(result.token_ids[0], fresh)
        assert result.usage.prompt_tokens == fresh.prompt_tokens
        assert result.usage.cached_tokens >= computed
        messages, computed = [*messages, assistant(result.texts[0])], fresh.prompt_tokens


def test_an_edited_history_keeps_its_picture_and_its_common_prefix(checkpoint, vlm):
    pipe, history = vlm("qwen2_vl"), ovgenai.ChatHistory([{"role": "user", "content": "What is this?"}])
    pipe.generate(history, images=[B], **SHORT)
    first = pipe.generate(history, images=[A], **SHORT)  # asked again: the picture is replaced
    history.append(assistant("A cup."))
    history.append(user("Is it a long way to the harbour?"))
    pipe.generate(history, **SHORT)
    history.set_messages([history.get_messages()[0], assistant("A bowl."), user("Why?")])
    result = pipe.generate(history, **SHORT)
    messages = [user("What is this?", [A]), assistant("A bowl."), user("Why?")]
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint("qwen2_vl"), messages, [A], 6))
    assert first.usage.prompt_tokens <= result.usage.cached_tokens < result.usage.prompt_tokens - 5


def test_a_stopped_turn_stays_in_the_chat_and_a_cancelled_one_leaves(llm):
    pipe, status = llm("qwen2"), ovgenai.StreamingStatus
    pipe.start_chat("Be brief.")
    try:
        said = pipe.generate("One", streamer=lambda _: status.STOP)
        pipe.generate("Two", streamer=lambda _: status.CANCEL)
        last = pipe.generate(["Three"], max_new_tokens=5)
    finally:
        pipe.finish_chat()
    turns = zip(["system", "user", "assistant", "user"], ["Be brief.", "One", said, "Three"], strict=True)
    fresh = pipe.generate([{"role": role, "content": text} for role, text in turns], max_new_tokens=5)
    assert (last.token_ids, last.usage.prompt_tokens) == (fresh.token_ids, fresh.usage.prompt_tokens)


def test_a_tag_in_a_message_is_text(vlm):
    messages = [{"role": "user", "content": "What do <image> and <ov_genai_image_0> mean?"}]
    result = vlm("idefics3").generate(messages, images=[A], detail="low", max_new_tokens=1, echo=True)
    assert result.usage.visual_tokens == 16
    assert messages[0]["content"] in result.texts[0]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "no messages"),
        (["Hi", {}], "Message 0 is a str"),
        ([{"content": "Hi"}], r"messages\[0\] has no role"),
        ([{"role": "user"}], r"messages\[0\] has no content"),
        ([{"role": "user", "content": [{"type": "smell"}]}], r"messages\[0\].content\[0\]"),
        ([user("Hi", [A])], "1 image parts without a source, but 0"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": "http://localhost/a.png"}]}], "Download it"),
        ([{"role": "user", "content": [{"type": "image", "url": "data:image/png;base64,A"}]}], "not a base64"),
    ],
)
def test_bad_messages(vlm, messages, cause):
    with pytest.raises(ovgenai.InputError, match=cause):
        vlm("idefics3").generate(messages)


def test_the_chat_command(cli, package, vlm, monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.StringIO(f'Hi\r\n/clear\n/image "{PHOTO}"\nWhat?\nOops\n/undo\nWhy?\n/quit\nNo\n')
    )
    code, out, _ = cli("chat", package("qwen2_vl"), "--max-new-tokens", 4, "--precision", "f32")
    first = vlm("qwen2_vl").generate("What?", PHOTO, max_new_tokens=4).texts[0].lstrip(" ")
    messages = [user("What?", [PHOTO]), assistant(first), user("Why?")]
    second = vlm("qwen2_vl").generate(messages, PHOTO, max_new_tokens=4).texts[0].lstrip(" ")
    assert code == 0
    assert first + "\n" in out
    assert out.endswith(second + "\n")
