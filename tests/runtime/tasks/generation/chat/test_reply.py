"""Reasoning and tool calls are read in each family's own syntax, however the text is cut."""

# ruff: noqa: E501
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.runtime.tasks.generation.chat.reply import ReplyForm, ReplyReader
from ovgenai.runtime.tasks.generation.chat.syntax import Syntax

TOOLS = {"weather": {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}}
ARGUMENTS = '{"city": "12", "days": 2}'
JSON = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
REPLIES = {  # a sign of the template, a reply, and its reasoning, its content and its number of calls
    "qwen3": ("<tool_call> <think>", f"<think>\nHm {JSON}\n</think>\n\nOne moment.\n" + f"<tool_call>\n{JSON}\n</tool_call>\n" * 2, f"Hm {JSON}", "One moment.", 2),
    "qwen3.5": ("<function=", "<tool_call>\n<function=weather>\n<parameter=city>\n12\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>", "", "", 1),
    "minicpm5": ("<param name=", '<function name="weather"><param name="city"><![CDATA[12]]></param><param name="days">2</param></function>', "", "", 1),
    "llama3.1": ("", f'{{"type": "function", "name": "weather", "parameters": {ARGUMENTS}}}', "", "", 1),
    "llama3.2": ("", f'{{"type": "function", "function": "weather", "parameters": {ARGUMENTS}}}', "", "", 1),
    "mistral": ("[TOOL_CALLS]", f"[TOOL_CALLS][{JSON}, {JSON}]", "", "", 2),
    "ministral3": ("[ARGS] [THINK]", f"[THINK]Hm[/THINK]Wait.[TOOL_CALLS]weather[ARGS]{ARGUMENTS}", "Hm", "Wait.", 1),
    "granite3": ("<|tool_call|>", f"<|tool_call|>[{JSON}]", "", "", 1),
    "granite3, thinking": ("<response>", "<think>Hm</think><response>Rain.</response>", "Hm", "Rain.", 0),
    "phi4": ("<|/tool|>", f"<|tool_call|>[{JSON}]<|/tool_call|>", "", "", 1),
    "lfm2": ("List of tools:", '<|tool_call_start|>[weather(city="12", days=2)]<|tool_call_end|>', "", "", 1),
    "gemma4": ("<|channel> <|tool_call>", '<|channel>thought\nHm\n<channel|><|tool_call>call:weather{city:<|"|>12<|"|>,days:2}<tool_call|>', "Hm", "", 1),
    "gpt-oss": ("<|channel|>", f"<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{ARGUMENTS}", "Hm", "", 1),
    "gpt-oss, answering": ("<|channel|>", "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Rain.", "Hm", "Rain.", 0),
    "deepseek": ("<｜tool▁sep｜>", f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜>", "", "", 1),
    "fenced": ("", f"Sure:\n```json\n{JSON}\n```", "", "Sure:", 1),
    "no such tool": ("", '{"name": "other", "arguments": {}}', "", '{"name": "other", "arguments": {}}', 0),
    "a cut call": ("<tool_call>", '<tool_call>{"name": "weather", "argu', "", '<tool_call>{"name": "weather", "argu', 0),
    "cut thinking": ("<think>", "<think>Hm, </thi", "Hm, </thi", "", 0),
    "a late tag": ("<think>", "Write <think> first.\n", "", "Write <think> first.\n", 0),
}  # fmt: skip


def read(sign, pieces):
    reader = ReplyReader(ReplyForm(Syntax.of(sign), TOOLS))
    deltas = [delta for at, piece in enumerate(pieces, 1) for delta in reader.read(piece, is_last=at == len(pieces))]
    texts = ["".join(delta.text for delta in deltas if delta.kind == kind) for kind in reader.texts]
    assert texts == list(reader.texts.values())
    return *texts, [(call.name, call.arguments) for call in reader.calls]


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_whole_and_by_characters(name):
    sign, reply, reasoning, content, count = REPLIES[name]
    expected = reasoning, content, [("weather", {"city": "12", "days": 2})] * count
    assert read(sign, [reply]) == read(sign, list(reply)) == expected


MARKS = ["<think>", "</think>", "<tool_call>", "</", "<", "{", '"name"', JSON, " ", "\n", "a", "```", "<response>"]


@given(st.sampled_from(["<think> <tool_call>", "<response>", ""]), st.lists(st.sampled_from(MARKS), min_size=1))
def test_how_a_reply_is_cut_changes_nothing(sign, pieces):
    assert read(sign, ["".join(pieces)]) == read(sign, pieces) == read(sign, list("".join(pieces)))


def test_text_is_not_held_back_while_tools_are_offered():
    reader = ReplyReader(ReplyForm(Syntax.of("<tool_call>"), TOOLS))
    assert [[delta.text for delta in reader.read(piece)] for piece in ("It", " rains", " <tool", "s>")] == [
        ["It"],
        [" rains"],
        [],
        [" <tools>"],
    ]
