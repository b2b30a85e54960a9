"""The libraries that programs use, each as its own documentation says, against a model whose replies are scripted."""

import asyncio
import base64
import json
from functools import partial
from typing import get_type_hints

import anthropic
import openai
import openai.types.audio
import pydantic
import pytest
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

import ovgenai
from ovgenai.server import audio, bodies, forms, scoring
from ovgenai.server.dialects import completions
from ovgenai.server.dialects.anthropic import Messages
from ovgenai.server.dialects.responses import Responding
from tests.server.chatting import PHOTO, asking, data_url
from tests.support.paths import ROOT
from tests.support.scripts import CALL, CITY, THOUGHT, TOOLS

QUESTION = [{"role": "user", "content": "Rain?"}]


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture(scope="module")
def server(serving_here, thinker, vlm, package):
    embedder = ovgenai.TextEmbeddingPipeline(package("bert-embedder", "auto"))
    pipelines = {"m": ovgenai.VLMPipeline(thinker, precision="f32"), "eyes": vlm("idefics3"), "embedder": embedder}
    with serving_here(pipelines, api_key="none", max_tokens=200) as running:
        yield running


@pytest.fixture(scope="module")
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=server.http())


@pytest.mark.parametrize(
    ("form", "published"),
    [
        (forms.Chat, openai.types.chat.completion_create_params.CompletionCreateParamsStreaming),
        (completions.Completion, openai.types.completion_create_params.CompletionCreateParamsStreaming),
        (Responding, openai.types.responses.response_create_params.ResponseCreateParamsStreaming),
        (scoring._Embedding, openai.types.EmbeddingCreateParams),
        (audio._Speaking, openai.types.audio.SpeechCreateParams),
        (audio._Transcribing, openai.types.audio.transcription_create_params.TranscriptionCreateParamsStreaming),
        (Messages, anthropic.types.message_create_params.MessageCreateParamsStreaming),
    ],
)
def test_every_published_field_is_implemented_ignored_or_refused(form, published):
    assert get_type_hints(published).keys() <= {*form.model_fields, *form.IGNORED, *form.REFUSED}


def test_unknown_fields_are_logged_or_refused(client, replies, caplog):
    replies("Rain.")
    create = partial(client.chat.completions.create, model="m", messages=QUESTION)
    harmless = {"user": "a", "store": True, "service_tier": "auto", "modalities": ["text"], "max_tokens": 10**6}
    assert create(**harmless, extra_body={"col\nour": 1}).choices[0].message.content == "Rain."
    assert [record.getMessage() for record in caplog.records] == [
        'Ignoring the unknown field "col\\nour". With --strict it is refused.'
    ]
    with pytest.raises(openai.BadRequestError, match="web_search_options is"):
        create(web_search_options={})
    with pytest.raises(ovgenai.InputError, match='no field "colour"'):
        bodies.read(forms.Chat, {"messages": QUESTION, "colour": 1}, strict=True)


def test_chat_streams_reasoning_text_and_calls(client, replies):
    replies(f"{THOUGHT}One moment.\n{CALL}")
    asked = {"model": "m", "messages": QUESTION, "tools": TOOLS}
    chunks = [
        ChatCompletionChunk.model_validate(each.to_dict())
        for each in client.chat.completions.create(**asked, stream=True)
    ]
    assert sum(bool(chunk.choices[0].delta.content) for chunk in chunks) > 1
    whole = client.chat.completions.create(**asked).choices[0]
    with client.chat.completions.stream(**asked) as stream:
        for choice in (whole, stream.get_final_completion().choices[0]):
            message, [call] = choice.message, choice.message.tool_calls
            assert (message.reasoning_content, message.content) == ("Look it up.", "One moment.")
            assert (choice.finish_reason, call.function.arguments) == ("tool_calls", '{"city": "Oslo"}')
    replies("")
    assert next(client.chat.completions.create(**asked, stream=True)).choices[0].delta.role == "assistant"


def test_responses(client, replies):
    prompts = replies(f"{THOUGHT}{CALL}", "It rains.", '{"city": "Oslo"}')
    asked = {"model": "m", "instructions": "Be brief.", "tools": [{"type": "function", **TOOLS[0]["function"]}]}
    with client.responses.stream(input="Rain?", **asked) as stream:
        thought, call = stream.get_final_response().output
    assert (thought.content[0].text, call.name, call.arguments) == ("Look it up.", "weather", '{"city": "Oslo"}')
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "wet"}
    history = [{"role": "developer", "content": "Be kind."}, *QUESTION, thought, call, result]
    second = Response.model_validate(client.responses.create(input=history, **asked).to_dict())
    assert (second.output_text, second.status) == ("It rains.", "completed")
    assert all(text in prompts()[1] for text in ("Be brief.\n\nBe kind.", '"Oslo"}}</tool_call>', "tool\nwet"))
    assert client.responses.parse(model="m", input="Where?", text_format=Place).output_parsed == Place(city="Oslo")

    replies(f"{THOUGHT}Hm.{CALL}")
    events = [each.to_dict() for each in client.responses.create(input="Rain?", stream=True, **asked)]
    events = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    cut = client.responses.create(model="m", input="Rain?", max_output_tokens=12)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    for message, refused in {
        "previous_response_id": {"previous_response_id": "a"},
        r"tools\[0\]": {"tools": [{"type": "function"}]},
    }.items():
        with pytest.raises(openai.BadRequestError, match=message):
            client.responses.create(model="m", input="Rain?", **refused)


def test_anthropics_messages(claude, server, replies):
    prompts = replies(f"{THOUGHT}One moment.{CALL}", "It rains. Stop here.")
    asked = {"model": "m", "system": "Be brief.", "tools": [{"name": "weather", "input_schema": CITY}]}
    thinking = {"type": "enabled", "budget_tokens": 1024}
    with claude.messages.stream(messages=QUESTION, max_tokens=2000, thinking=thinking, **asked) as stream:
        thought, text, call = (first := stream.get_final_message()).content
    assert (thought.thinking, text.text, call.input) == ("Look it up.", "One moment.", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "wet"}
    history = [*QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = claude.messages.create(messages=history, max_tokens=99, stop_sequences=[" Stop"], **asked)
    anthropic.types.Message.model_validate(second.to_dict())
    assert (first.stop_reason, second.stop_reason, second.stop_sequence) == ("tool_use", "stop_sequence", " Stop")
    assert (second.content[0].text, "tool\nwet" in prompts()[1]) == ("It rains.", True)
    assert claude.messages.count_tokens(messages=history, **asked).input_tokens == second.usage.input_tokens
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        claude.with_options(api_key="wrong").messages.create(messages=QUESTION, max_tokens=9, **asked)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "authentication_error")


@pytest.mark.parametrize("file", [PHOTO, (ROOT / "samples" / "report.pdf").read_bytes()], ids=["picture", "pdf"])
def test_every_dialect_gives_the_pipelines_answer_about_a_file(client, claude, vlm, file):
    expected, url = vlm("idefics3").generate("What is this?", file, max_new_tokens=6).texts[0], data_url(file)
    source = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(file).decode()}

    def about(part, text="text"):
        return [{"role": "user", "content": [part, {"type": text, "text": "What is this?"}]}]

    for messages in (asking(url), about({"type": "file", "file": {"file_data": url, "filename": "a"}})):
        assert (
            client.chat.completions.create(model="eyes", messages=messages, max_tokens=6).choices[0].message.content
            == expected
        )
    for part in ({"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_file", "file_data": url}):
        assert (
            client.responses.create(model="eyes", input=about(part, "input_text"), max_output_tokens=6).output_text
            == expected
        )
    messages = about({"type": "document", "source": source})
    assert claude.messages.create(model="eyes", messages=messages, max_tokens=6).content[0].text == expected


@pytest.mark.slow
def test_langchain(server, client, replies):
    from langchain_openai import ChatOpenAI, OpenAIEmbeddings

    def weather(city: str) -> str:
        """Today's."""
        return "wet"

    where = {"base_url": f"{server.url}/v1", "api_key": "none", "http_client": server.http()}
    for chat in (ChatOpenAI(model="m", use_responses_api=each, **where) for each in (False, True)):
        replies("It rains.", CALL, '{"city": "Oslo"}')
        assert "".join(chunk.text for chunk in chat.stream("Rain?")) == "It rains."
        assert chat.bind_tools([weather]).invoke("Rain?").tool_calls[0]["args"] == {"city": "Oslo"}
        assert chat.with_structured_output(Place).invoke("Where?") == Place(city="Oslo")
    vectors = OpenAIEmbeddings(model="embedder", check_embedding_ctx_length=False, **where).embed_documents(["a cat"])
    assert vectors[0] == pytest.approx(client.embeddings.create(model="embedder", input="a cat").data[0].embedding)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="embedder", input=[[64, 8415]])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_an_agent_loop(server, replies, kind):
    from pydantic_ai import Agent
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    def weather(city: str) -> str:
        return f"wet in {city}"

    async def run(**options):
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            model = getattr(models, kind)("m", provider=OpenAIProvider(openai_client=client))
            return (await Agent(model, tools=[weather], instructions="Be brief.", **options).run("Rain?")).output

    prompts = replies(f"{THOUGHT}{CALL}", "It rains.")
    assert (asyncio.run(run()), "wet in Oslo" in prompts()[1]) == ("It rains.", True)
    replies(*(json.dumps([{"name": name, "arguments": {"city": "Oslo"}}]) for name in ("weather", "final_result")))
    assert asyncio.run(run(output_type=Place)) == Place(city="Oslo")
