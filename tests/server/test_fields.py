"""A field that constrains the answer is honoured or refused by name, in every dialect."""

import io
import json
import re
import shutil

import numpy as np
import pypdfium2
import pytest

import ovgenai
from ovgenai.pipelines import internal
from tests.server.chatting import asking, data_url
from tests.support.scripts import CALL, CITY, THOUGHT, TOOLS

QUESTION = [{"role": "user", "content": "Rain?"}]
ROUTES = {
    "chat/completions": ({"messages": QUESTION}, lambda reply: reply["choices"][0]["message"]["content"]),
    "completions": ({"prompt": "Rain?"}, lambda reply: reply["choices"][0]["text"]),
    "responses": ({"input": "Rain?"}, lambda reply: reply["output"][0]["content"][0]["text"]),
    "messages": ({"messages": QUESTION}, lambda reply: reply["content"][0]["text"]),
}
WORD = {"enum": ["wet"]}
PROMPTS = {"query": "the query ", "document": "the text ", "topic": "a topic "}
LONG = "a cat " * 200


@pytest.fixture(scope="module")
def post(serving_here, thinker, vlm, package, tmp_path_factory):
    folder = shutil.copytree(package("bert-embedder"), tmp_path_factory.mktemp("prompted") / "embedder")
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": PROMPTS}))
    pipelines = {
        "m": ovgenai.VLMPipeline(thinker, precision="f32"),
        "eyes": vlm("idefics3"),
        "embedder": ovgenai.TextEmbeddingPipeline(folder, precision="f32"),
        "reranker": ovgenai.TextRerankPipeline(package("bert"), precision="f32"),
    }
    with serving_here(pipelines, max_tokens=200, strict=True) as server:
        http = server.http()

        def send(route, status=200, **body):
            response = http.post(f"/v1/{route}", content=json.dumps(body))
            assert response.status_code == status, response.text
            return response.json() if status == 200 else response.json()["error"]["message"]

        yield send


def answer(post, route, **fields):
    body, text_of = ROUTES[route]
    return text_of(post(route, **body | fields))


@pytest.mark.parametrize("route", ROUTES)
def test_every_spelling_of_a_constraint_holds(post, replies, route):
    replies("No idea at all.")
    grammar = 'root ::= "wet"'
    unthinking = {} if route == "completions" else {"reasoning_effort": "none"}
    for pattern, fields in [
        ('"wet"', {"response_format": {"type": "json_schema", "json_schema": {"schema": WORD}}}),
        ('"wet"', {"response_format": {"type": "json_object", "schema": WORD}}),
        ('"wet"', {"guided_json": WORD, "json_schema": WORD, "grammar": ""}),
        ('"wet"', {"guided_json": json.dumps(WORD)}),
        ('"wet"', {"structured_outputs": {"json": WORD}}),
        (r"\d{3}", {"guided_regex": "[0-9]{3}"}),
        (r"\d{3}", {"regex": "[0-9]{3}"}),
        (r"\d{3}", {"structured_outputs": {"regex": "[0-9]{3}"}}),
        (r'a\.\*"é\\', {"guided_choice": ['a.*"é\\']}),
        ("wet|dry", {"structured_outputs": {"choice": ["wet", "dry"]}}),
        ("wet", {"structured_outputs": {"grammar": grammar}}),
        *(("wet", {name: grammar}) for name in ("grammar", "guided_grammar", "ebnf")),
        ("No", {"stop": [" idea"]}),
    ]:
        assert re.fullmatch(pattern, answer(post, route, **fields, **unthinking)), fields


@pytest.mark.parametrize("route", ROUTES)
def test_what_is_not_honoured_is_refused_by_name(post, replies, route):
    replies("Wet.")
    for name, fields in {
        "bad_words": {"bad_words": ["a"]},
        "mirostat": {"mirostat": 2},
        "num_beams": {"num_beams": 2},
        "structured_outputs.structural_tag": {"structured_outputs": {"structural_tag": "{}"}},
        "guided_regex and grammar": {"guided_regex": "a", "grammar": 'root ::= "b"'},
        "guided_choice is empty": {"guided_choice": []},
        "json_schema.schema": {"response_format": {"type": "json_schema", "json_schema": WORD}},
        "continue_final_message": {"continue_final_message": True},
        "temperature is not a finite number. Give one": {"temperature": float("nan")},
    }.items():
        assert name in post(route, 400, **ROUTES[route][0], **fields)
    assert answer(post, route, bad_words=[], mirostat=0, num_beams=1, temperature=1e-320) == "Wet."


def test_limits_by_their_other_names(post, replies):
    replies("")
    for fields in ({"n_predict": 3}, {"max_completion_tokens": 3}):
        assert post("completions", prompt="a", min_tokens=9, **fields)["usage"]["completion_tokens"] == 3
    stopped = post("completions", prompt="a", logit_bias={"40": 100}, stop_token_ids=[40])
    assert stopped["usage"]["completion_tokens"] == 1
    assert "max_tokens contradicts" in post("responses", 400, input="a", max_tokens=2, max_output_tokens=3)


def test_the_last_message_is_continued(post, replies):
    prompts = replies(" rains.")
    messages = [*QUESTION, {"role": "assistant", "content": "Yes, it"}]
    continuing = {"continue_final_message": True, "add_generation_prompt": False}
    assert answer(post, "chat/completions", messages=messages, **continuing) == " rains."
    assert answer(post, "responses", input=messages, **continuing) == " rains."
    assert answer(post, "messages", messages=messages) == " rains."
    assert prompts() == ["<|im_start|>user\nRain?<|im_end|>\n<|im_start|>assistant\nYes, it"] * 3
    assert "add_generation_prompt" in post("chat/completions", 400, messages=messages, add_generation_prompt=False)


def test_a_continuation_keeps_its_first_space(serving_here, llm):
    pipeline = llm("phi3")
    word = internal.chat_tokenizer(pipeline).text.token_id("\u2581the")
    with serving_here({"m": pipeline}) as server:
        asked = {"model": "m", "max_tokens": 2, "logit_bias": {str(word): 100}}
        assert server.client().completions.create(prompt="On", **asked).choices[0].text == " the the"
        messages = [*QUESTION, {"role": "assistant", "content": "On"}]
        continuing = {"continue_final_message": True}
        reply = server.client().chat.completions.create(messages=messages, extra_body=continuing, **asked)
        assert reply.choices[0].message.content == " the the"


def test_a_required_call_may_be_several(post, replies):
    calls = [{"name": "weather", "arguments": {"city": city}} for city in ("Oslo", "Lima")]

    def cities(**fields):
        message = post("chat/completions", messages=QUESTION, tools=TOOLS, **fields)["choices"][0]["message"]
        return [json.loads(call["function"]["arguments"])["city"] for call in message["tool_calls"]]

    replies(json.dumps(calls))
    assert cities(tool_choice="required") == ["Oslo", "Lima"]
    replies("\n".join(map(json.dumps, calls)))
    assert cities(tool_choice="required", parallel_tool_calls=False) == cities(tool_choice=TOOLS[0]) == ["Oslo"]


def test_a_strict_tool_gets_only_arguments_that_fit_its_schema(post, replies):
    function = TOOLS[0]["function"] | {"strict": True}
    wrong = CALL.replace('"Oslo"', "7")
    right = json.dumps({"name": "weather", "arguments": {"city": "Lima"}})
    replies(wrong, right)
    [choice] = post("chat/completions", messages=QUESTION, tools=[{"function": function}])["choices"]
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] == '{"city": "Lima"}'
    replies(wrong, right)
    [call] = post("responses", input="Rain?", tools=[{"type": "function", **function}])["output"]
    assert call["arguments"] == '{"city": "Lima"}'
    tools = [{"name": "weather", "input_schema": CITY, "strict": True}]
    for scripted, city, requests in (((wrong, right), "Lima", 2), ((CALL,), "Oslo", 1)):
        prompts = replies(*scripted)
        assert post("messages", messages=QUESTION, tools=tools)["content"][0]["input"] == {"city": city}
        assert len(prompts()) == requests


def test_a_forced_call_is_checked_for_what_no_grammar_holds(post, replies):
    parameters = {"properties": {"days": {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}}}
    tools = [{"function": {"name": "weather", "parameters": parameters}}]
    replies(json.dumps([{"name": "weather", "arguments": {"days": [1, 1]}}]))
    assert "The model broke the rule" in post(
        "chat/completions", 400, messages=QUESTION, tools=tools, tool_choice="required"
    )


def test_reasoning_ends_at_its_budget(post, replies):
    replies("<think>\n" + "Let me see. " * 20)
    asked = {"messages": QUESTION, "guided_regex": "[0-9]{3}"}
    [choice] = post("chat/completions", thinking_token_budget=12, **asked)["choices"]
    thought, text = post("messages", thinking={"type": "enabled", "budget_tokens": 12}, **asked)["content"]
    assert thought["thinking"] == choice["message"]["reasoning_content"]
    assert 0 < len(thought["thinking"]) < 40
    assert re.fullmatch(r"\d{3}", text["text"])
    for reply in (f"{THOUGHT}It rains all day and all night.", "It rains all day and all night."):
        replies(reply)
        budget = 2 if reply.startswith("It") else 24
        assert answer(post, "chat/completions", reasoning_budget=budget) == "It rains all day and all night."


def test_too_many_pages_are_refused_before_planning(post, monkeypatch):
    monkeypatch.delattr(internal, "new_request")
    with pypdfium2.PdfDocument.new() as document:
        for _ in range(150):
            document.new_page(600, 800).close()
        document.save(file := io.BytesIO())
    url = data_url(file.getvalue())
    assert "more than 256 pictures, pages" in post("chat/completions", 400, model="eyes", messages=asking(url, url))


def test_an_embedding_takes_the_prompt_that_is_asked_for(post):
    def vector(**fields):
        reply = post("embeddings", input="cat", **fields)
        return reply["data"][0]["embedding"]

    query, document, topic = (vector(prompt_name=name) for name in PROMPTS)
    assert query == vector(input_type="query") == vector(input_type="search_query")
    assert document == vector() == vector(input_type="passage")
    assert not np.allclose(query, document) and not np.allclose(topic, document)
    assert "use one of query, document, topic" in post("embeddings", 400, input="cat", prompt_name="other")
    assert "Give one" in post("embeddings", 400, input="cat", prompt_name="topic", input_type="query")


@pytest.mark.filterwarnings("ignore:.*were cut")
def test_the_client_learns_that_a_text_was_cut(post):
    texts = ["a cat", LONG]
    assert [each["truncated"] for each in post("embeddings", input=texts)["data"]] == [False, True]
    results = post("rerank", query="cat", documents=texts)["results"]
    assert {each["index"]: each["truncated"] for each in results} == {0: False, 1: True}
    assert "input[1] passes" in post("embeddings", 400, input=texts, truncate="NONE")
    assert "documents[1] passes" in post("rerank", 400, query="cat", documents=texts, truncate=False)
    for model in ("embedder", "reranker"):
        assert post("rank", model=model, state="cat", candidates=texts)["truncated"]
        assert "truncated" not in post("rank", model=model, state="cat", candidates=["a", "b"])


def test_clm_says_that_a_text_was_cut(package):
    session = ovgenai.RankingSession(package("clm"), precision="f32")
    assert session.run({"state": LONG * 8, "candidates": ["a", "b"]})["truncated"]
    assert "truncated" not in session.run({"state": "a cat", "candidates": ["a", "b"]})
