"""Reasoning and tools in Python, `run`, `chat` and `batch`."""

import io
import json

import pydantic
import pytest

import ovgenai
from tests.support.scripts import CALL, CITY, THOUGHT, TOOLS


@pytest.fixture(scope="module")
def pipe(thinker):
    return ovgenai.VLMPipeline(thinker, precision="f32", generation_config=ovgenai.GenerationConfig(max_new_tokens=200))


def test_texts_keeps_everything_and_the_parts_are_fields(pipe, replies):
    prompts = replies(whole := f"{THOUGHT}One moment.\n{CALL}", "Rain.")
    result = pipe.generate("Rain?", tools=TOOLS)
    [call] = result.tool_calls[0]
    assert (result.texts, result.reasoning_contents, result.contents) == ([whole], ["Look it up."], ["One moment."])
    assert (call.name, call.arguments) == ("weather", {"city": "Oslo"})
    messages = [{"role": "user", "content": "Rain?"}, result.message(), {"role": "tool", "content": "wet"}]
    assert pipe.generate(messages, tools=TOOLS).contents == ["Rain."]
    assert 'One moment.<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>' in prompts()[1]


@pytest.mark.parametrize(
    "off", [{"thinking": False}, {"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]
)
def test_thinking_is_switched_off(pipe, replies, off):
    prompts = replies("Rain.")
    for options in ({}, off):
        pipe.generate("Rain?", **options)
    assert [prompt.endswith("</think>\n\n") for prompt in prompts()] == [False, True]


def test_a_schema_binds_the_answer_alone(pipe, replies):
    class Place(pydantic.BaseModel):
        city: str

    replies(f'{THOUGHT}{{"city": "Oslo"}}', f"{THOUGHT}{CALL}", "Oslo, I think.")
    result = pipe.generate("Where?", schema=Place)
    assert (result.reasoning_contents, result.parsed, result.instances) == (
        ["Look it up."],
        [{"city": "Oslo"}],
        [Place(city="Oslo")],
    )
    assert list(result.confidence[0]) == ["city"]
    called = pipe.generate("Where?", schema=CITY, tools=TOOLS)
    assert ([call.name for call in called.tool_calls[0]], called.parsed) == (["weather"], [None])
    held = pipe.generate("Where?", schema={"enum": ["a", "b"]}, tools=TOOLS, thinking=False)
    assert held.parsed[0] in ("a", "b")


def test_a_forced_call_invents_no_keys(pipe, replies):
    replies('{"name": "weather", "arguments": {"city": "Oslo", "mood": "grim"}}')
    [call] = pipe.generate("Rain?", tools=TOOLS, tool_choice="weather").tool_calls[0]
    assert call.arguments == {"city": "Oslo"}
    with pytest.raises(ovgenai.InputError, match="not in tools"):
        pipe.generate("Rain?", tools=TOOLS, tool_choice="other")


def test_logit_bias(pipe):
    assert pipe.generate("Rain?", logit_bias={40: 100}, max_new_tokens=3).token_ids == [[40] * 3]
    with pytest.raises(ovgenai.InputError, match="logit_bias has the token id 99999"):
        pipe.generate("Rain?", logit_bias={"99999": 1})


def test_the_commands(cli, thinker, replies, tmp_path, monkeypatch):
    (tools := tmp_path / "tools.json").write_text(json.dumps(TOOLS), "utf-8-sig")
    line = '{"name": "weather", "arguments": {"city": "Oslo"}}\n'
    prompts = replies(f"{THOUGHT}Rain.")
    assert cli("run", thinker, "Rain?") == (0, "Rain.\n", "Look it up.\n")
    cli("run", thinker, "Rain?", "--no-think")
    assert prompts()[1].endswith("</think>\n\n")

    prompts = replies(f"{THOUGHT}{CALL}", "Rain.")
    monkeypatch.setattr("sys.stdin", io.StringIO("Rain?\n/result wet\n/undo\nSnow?\n"))
    assert cli("chat", thinker, "--tools", tools)[:2] == (0, f"{line}Rain.\nRain.\n")
    assert ("tool\nwet" in prompts()[1], "Look it up" in prompts()[1], "Rain?" in prompts()[2]) == (True, False, False)

    replies(f"{THOUGHT}{CALL}")
    (rows := tmp_path / "in.jsonl").write_text(json.dumps({"prompt": "Rain?", "tools": TOOLS}), "utf-8")
    assert cli("batch", thinker, rows, "-o", tmp_path / "out.jsonl")[0] == 0
    row = json.loads((tmp_path / "out.jsonl").read_bytes())
    assert (row["reasoning_content"], row["tool_calls"][0]["function"]["name"]) == ("Look it up.", "weather")
