"""The OpenAI-compatible API through the official client."""

import json
from functools import partial

import numpy as np
import openai
import openai.types.audio
import pytest

import ovgenai
from ovgenai.media.audio import open_audio
from tests.server.chatting import PHOTO, asking, data_url
from tests.support import sounds
from tests.support.families import whisper

MODELS = {"eyes": "idefics3", "text": "llama", "ears": "whisper", "reranker": "bert", "clm": "clm", "kev": "kev"}
WEATHER = {"type": "object", "properties": {"city": {"$ref": "#/$defs/city"}}, "required": ["city"]}
WEATHER |= {"additionalProperties": False, "$defs": {"city": {"enum": ["Oslo", "Lima"]}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]


@pytest.fixture(scope="module")
def server(serving, package):
    embedder = package("bert-embedder", "auto")
    with serving(*(f"{name}={package(kind)}" for name, kind in MODELS.items()), f"embedder={embedder}") as running:
        yield running


def test_chat_with_a_picture_equals_the_pipeline_streamed_or_not(client, vlm):
    expected = vlm("idefics3").generate("What is this?", PHOTO, max_new_tokens=12)
    create = partial(client.chat.completions.create, model="eyes", messages=asking(data_url(PHOTO)), max_tokens=12)
    whole, (*chunks, last) = (
        create(logprobs=True, top_logprobs=2),
        create(stream=True, stream_options={"include_usage": True}),
    )
    assert (
        whole.choices[0].message.content
        == "".join(each.choices[0].delta.content or "" for each in chunks)
        == expected.texts[0]
    )
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    for usage in (whole.usage, last.usage):
        assert (usage.prompt_tokens, usage.completion_tokens) == (expected.usage.prompt_tokens, 12)
    assert [len(token.top_logprobs) for token in whole.choices[0].logprobs.content] == [2] * 12
    first, again = ([each.message.content for each in create(n=2, temperature=1, seed=5).choices] for _ in range(2))
    assert first == again != first[::-1]


def test_a_json_schema_and_a_tool_call(client):
    create = partial(client.chat.completions.create, model="text", max_tokens=80)
    form = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}}
    assert json.loads(create(messages=asking(), response_format=form).choices[0].message.content)["city"] in (
        "Oslo",
        "Lima",
    )
    choice = create(messages=asking(), tools=TOOLS, tool_choice="required", parallel_tool_calls=False).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "weather")
    assert json.loads(call.function.arguments)["city"] in ("Oslo", "Lima")
    *_, last, _ = create(
        messages=asking(), tools=TOOLS, tool_choice={"type": "function", "function": {"name": "weather"}}, stream=True
    )
    assert last.choices[0].delta.tool_calls[0].function.arguments == call.function.arguments
    later = [*asking(), choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    assert create(messages=later, tools=TOOLS).choices[0].message.content


def test_sampling_fields_as_programs_send_them(client):
    def texts(**options):
        reply = client.chat.completions.create(model="text", messages=asking(), max_tokens=6, **options)
        return [choice.message.content for choice in reply.choices]

    [greedy] = texts(temperature=0)
    assert texts(temperature=0, n=2) == texts(temperature=2, top_p=0) * 2 == [greedy] * 2
    assert texts(seed=1, temperature=1, extra_body={"top_k": -1}) == texts(seed=1, temperature=1) != [greedy]
    assert len(set(texts(logit_bias={"40": 100})[0])) == 1


def test_completions_with_logprobs_and_token_ids(client, llm):
    expected = llm("llama").generate(["The cat"], max_new_tokens=4, apply_chat_template=False, logprobs=2)
    ids = llm("llama").get_tokenizer().encode("The cat").input_ids.data[0].tolist()
    for prompt in ("The cat", ids, [ids, ids]):
        choice = client.completions.create(model="text", prompt=prompt, max_tokens=4, logprobs=2).choices[-1]
        assert choice.text == expected.texts[0]
        assert choice.logprobs.token_logprobs == pytest.approx(
            [each.logprob for each in expected.logprobs[0]], abs=1e-3
        )


def test_completions_and_models(client, llm):
    expected = [
        llm("llama").generate(text, max_new_tokens=16, apply_chat_template=False) for text in ("The cat", "A dog")
    ]
    assert [
        each.text for each in client.completions.create(model="text", prompt=["The cat", "A dog"]).choices
    ] == expected
    assert (
        "".join(each.choices[0].text for each in client.completions.create(model="text", prompt="The cat", stream=True))
        == expected[0]
    )
    assert [model.id for model in client.models.list()] == [*MODELS, "embedder"]
    assert client.models.retrieve("kev").id == "kev"


def test_embeddings_reranking_and_decisions(client, package):
    packed, plain = (
        client.embeddings.create(model="embedder", input=["a cat", "the dog"], **form)
        for form in ({}, {"encoding_format": "float"})
    )
    np.testing.assert_allclose([each.embedding for each in packed.data], [each.embedding for each in plain.data])
    assert (np.linalg.norm(packed.data[1].embedding), packed.usage.prompt_tokens > 3) == (pytest.approx(1), True)
    post, texts = partial(client.post, cast_to=object), ["a cat", "the lazy dog", "one word"]
    expected = ovgenai.TextRerankPipeline(package("bert"), precision="f32", top_n=2).rerank("What?", texts)
    results = post("/rerank", body={"query": "What?", "documents": texts, "top_n": 2})["results"]
    assert [(each["index"], each["relevance_score"]) for each in results] == expected
    ranking, asked = {"state": "rain", "candidates": texts}, {"state": "rain", "questions": {"wet": {"type": "noul"}}}
    assert post("/rank", body=ranking | {"model": "clm"}) == ovgenai.RankingSession(
        package("clm"), precision="f32"
    ).run(ranking)
    assert post("/systemone", body=asked) == ovgenai.DecisionSession(package("kev"), precision="f32").run(asked)


def test_transcriptions(client, package, tmp_path):
    file = sounds.write(tmp_path / "a.wav", whisper.CHIRP)
    assert client.audio.transcriptions.create(model="ears", file=file).text == ""
    unfiltered = {"model": "ears", "file": file, "extra_body": {"vad_filter": False}}
    create = partial(client.audio.transcriptions.create, **unfiltered)
    assert (
        create().text
        == ovgenai.WhisperPipeline(package("whisper"), precision="f32")
        .generate(file, vad_filter=False)
        .texts[0]
        .strip()
        != ""
    )
    *deltas, done = create(stream=True)
    assert "".join(each.delta for each in deltas) == done.text == create().text
    assert create(response_format="srt").startswith("1\n00:00:00,")
    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"], language="de")
    assert (verbose.language, bool(verbose.words), bool(verbose.segments)) == ("de", True, True)
    openai.types.audio.TranscriptionSegment.model_validate(verbose.segments[0].to_dict())
    assert verbose.segments[0].tokens and verbose.segments[0].avg_logprob < 0
    words = partial(create, timestamp_granularities=["word"], language="de")
    assert words(response_format="srt").startswith(f"1\n00:00:{verbose.words[0].start:06.3f}".replace(".", ","))
    assert words(response_format="vtt").startswith(f"WEBVTT\n\n00:00:{verbose.words[0].start:06.3f}")
    assert client.audio.translations.create(**unfiltered).text
    assert verbose.segments[0].language == "de"
    raw = partial(client.audio.transcriptions.with_raw_response.create, model="ears", file=file)
    assert raw(extra_body={"track": 1}).headers["X-Sound-Tracks"] == "1"
    with pytest.raises(openai.BadRequestError, match="track is 2, but audio has one sound track"):
        raw(extra_body={"track": 2})


@pytest.fixture
def speaking(serving, package):
    with serving(f"voice={package('qwen3_tts-custom')}") as running, running.client() as client:
        yield client


@pytest.mark.slow
def test_speech(speaking):
    create = partial(
        speaking.audio.speech.create, model="voice", input="Hello.", voice="ryan", extra_body={"max_tokens": 6}
    )
    samples = np.frombuffer(create(response_format="pcm").content, "<i2") / 32768
    assert len(samples) == 5 * 1920
    np.testing.assert_allclose(open_audio(create(response_format="wav").content, 24000).samples(9), samples, atol=1e-4)
    for form in ("mp3", "opus", "aac", "flac"):
        assert len(open_audio(create(response_format=form).content, 24000).samples(9)) >= len(samples)
    with pytest.raises(openai.BadRequestError, match="use one of dylan, ryan"):
        create(voice="bob")


def test_errors_have_openais_form(client, server):
    chat = partial(client.chat.completions.create, model="eyes", messages=asking())
    with pytest.raises(openai.NotFoundError, match="Use eyes or text"):
        chat(model="gpt")
    cases = {
        "No model 'ears'": lambda: chat(model="ears"),
        "messages is empty": lambda: chat(messages=[]),
        "temperature is -1": lambda: chat(temperature=-1, stream=True),
        "stop has 257 characters; the limit is 256": lambda: chat(stop="x" * 257),
        "stop is 3; use a string or a list": lambda: chat(stop=3),
        "n is 17; use at most 16": lambda: chat(n=17),
        r"messages\[0\].role is missing": lambda: chat(messages=[{}]),
        r"messages\[0\].content\[0\].type is .*film.*; use": lambda: chat(
            messages=[{"role": "user", "content": [{"type": "film"}]}]
        ),
        "refers to itself": lambda: chat(
            response_format={"type": "json_schema", "json_schema": {"schema": {"$ref": "#"}}}
        ),
        r"content\[0\]": lambda: chat(messages=asking(data_url(b"junk"))),
        "text model": lambda: chat(model="text", messages=asking(data_url(PHOTO))),
        "context holds": lambda: client.completions.create(model="text", prompt="7" * 5000),
        "input": lambda: client.embeddings.create(model="embedder", input=[]),
        "not an audio or video file": lambda: client.audio.transcriptions.create(model="ears", file=("a.wav", b"junk")),
        r"\$.candidates is empty": lambda: client.post("/rank", body={"candidates": []}, cast_to=object),
        r"\$.questions is empty": lambda: client.post("/systemone", body={"questions": {}}, cast_to=object),
        "documents": lambda: client.post("/rerank", body={"query": "a"}, cast_to=object),
    }
    for message, call in cases.items():
        with pytest.raises(openai.BadRequestError, match=message):
            call()
    assert server.http().post("/v1/audio/transcriptions", data={"file": "/etc/hostname"}).status_code == 400
