"""Requests as Claude Code and Codex send them, rebuilt from public reports and replayed with the official clients."""

import json
import secrets

import anthropic
import openai
import pytest

import ovgenai
from tests.support.scripts import CALL, TOOLS

WEATHER = TOOLS[0]["function"]
CACHED = {"cache_control": {"type": "ephemeral"}}
PATCH = '*** Begin Patch\n+print("<hi>")\n*** End Patch'
CODEX_TOOLS = [
    {"type": "function", "strict": False, **WEATHER},
    {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    },
    {
        "type": "namespace",
        "name": "mcp__docs__",
        "description": "Docs.",
        "tools": [{"type": "function", "name": "find"}],
    },
    {"type": "web_search", "external_web_access": False},
    {"type": "local_shell"},
]


@pytest.fixture(scope="module")
def server(serving_here, thinker, package):
    long = ovgenai.VLMPipeline(package("llama", max_position_embeddings=16384), precision="f32")
    with serving_here({"m": ovgenai.VLMPipeline(thinker, precision="f32"), "long": long}, max_tokens=200) as running:
        yield running


@pytest.fixture(scope="module")
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=server.http())


def claude_code(claude, messages, system="You are an agent.", **more):
    header = f"x-anthropic-billing-header: cc_version=2.1.208.a1f; cc_entrypoint=cli; cch={secrets.token_hex(3)};"
    request = {
        "model": "m",
        "max_tokens": 32000,
        "system": [{"type": "text", "text": header}, {"type": "text", "text": system, **CACHED}],
        "tools": [
            {
                "name": "weather",
                "description": "Today's.",
                "input_schema": WEATHER["parameters"],
                "defer_loading": True,
            },
            {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
        ],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "metadata": {"user_id": "user_1"},
        "betas": ["claude-code-20250219"],
    }
    with claude.beta.messages.stream(messages=messages, **request | more) as stream:
        return stream.get_final_message()


def test_claude_codes_round_trip(claude, replies):
    prompts = replies(CALL, "It rains.")
    messages = [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "<system-reminder>A</system-reminder>"},
                {"type": "text", "text": "Rain?"},
            ],
        },
        {"role": "system", "content": "The skills are these."},
    ]
    first = claude_code(claude, messages)
    call = first.content[-1]
    assert (first.stop_reason, call.name) == ("tool_use", "weather")
    found = [{"type": "tool_reference", "tool_name": "weather"}, {"type": "text", "text": "wet"}]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": found, "is_error": False}
    messages += [
        {"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in first.content]},
        {"role": "user", "content": [result, {"type": "text", "text": "Be brief.", **CACHED}]},
    ]
    assert claude_code(claude, messages).content[-1].text == "It rains."
    prompt = prompts()[-1]
    places = [prompt.index(words) for words in ("an agent", "Rain?", "The skills", "wet", "Be brief.")]
    assert places == sorted(places)
    assert not any(word in prompt for word in ("billing", "web_search"))


def test_the_second_turn_of_a_long_conversation_reuses_the_first(claude, server):
    options = {"model": "long", "max_tokens": 2, "system": "Read the code, and mend it. " * 800}
    messages = [{"role": "user", "content": "Begin."}]
    claude_code(claude, messages, **options)
    messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
    tokens = claude_code(claude, messages, **options).usage.input_tokens
    assert tokens > 10_000
    assert server.metric('ovgenai_tokens_total{kind="cached",model="long"}') > 0.95 * tokens


def codex(client, items):
    request = {"instructions": "You are an agent.", "tools": CODEX_TOOLS, "tool_choice": "auto", "store": False}
    request |= {"parallel_tool_calls": False, "reasoning": {"effort": "xhigh", "summary": "auto"}}
    request |= {"include": ["reasoning.encrypted_content"], "prompt_cache_key": "1", "text": {"verbosity": "low"}}
    with client.responses.stream(model="m", input=items, extra_body={"client_metadata": {}}, **request) as stream:
        return stream.get_final_response()


def called(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def test_codexs_round_trip(client, replies):
    prompts = replies(called("apply_patch", input=PATCH), called("mcp__docs__find"), "Mended.")
    items = [
        {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        for role, text in (("developer", "No network."), ("user", "<environment_context/>"), ("user", "Mend it."))
    ]
    [patch] = codex(client, items).output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "apply_patch", PATCH)
    items += [
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
        {"type": "web_search_call", "status": "completed"},
        patch.model_dump(exclude_none=True),
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Patched."},
    ]
    [find] = codex(client, items).output
    assert (find.type, find.namespace, find.name) == ("function_call", "mcp__docs__", "find")
    items += [
        find.model_dump(exclude_none=True),
        {"type": "function_call_output", "call_id": find.call_id, "output": "Found."},
    ]
    assert codex(client, items).output_text == "Mended."
    prompt = prompts()[-1]
    assert all(words in prompt for words in ("No network.", "start: X", "Begin Patch", "Patched.", "Found."))
    assert (prompt.count("mcp__docs__find"), "web_search" in prompt) == (2, False)


@pytest.mark.parametrize("store", [None, False])
def test_an_item_is_referred_to_by_its_id_unless_it_was_not_to_be_stored(client, replies, store):
    prompts = replies("It rains.", "Yes.")
    [item] = client.responses.create(model="m", input="Rain?", store=store).output
    asked = [{"role": "user", "content": "Rain?"}, {"type": "item_reference", "id": item.id}]
    asked.append({"role": "user", "content": "Truly?"})
    if store is False:
        with pytest.raises(openai.BadRequestError, match="no longer has"):
            client.responses.create(model="m", input=asked)
    else:
        assert client.responses.create(model="m", input=asked).output_text == "Yes."
        assert "It rains." in prompts()[-1]
